"""Typed formulas, parsed into a tree of arithmetic. Nothing is ever executed as Python."""

import functools
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gdlab.errors import InputError, unknown_name

MOST_CHARACTERS = 10_000
MOST_NESTING = 50

CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_PLAIN = "abs sqrt cbrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sign"
_INVERSE = "sin cos tan sinh cosh tanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _PLAIN.split()},
    **{a + name: getattr(jnp, "arc" + name) for name in _INVERSE.split() for a in ("a", "arc")},
    "ln": jnp.log,
    "erf": jax.lax.erf,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "min": jnp.minimum,
    "max": jnp.maximum,
    "atan2": jnp.arctan2,
    "hypot": jnp.hypot,
}
TWO_ARGUMENTS = {"min", "max", "atan2", "hypot"}
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": jnp.divide}

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_FROM_SUPERSCRIPT = str.maketrans(SUPERSCRIPTS, "0123456789-")
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"})
_NAME = rf"[^\W\d{SUPERSCRIPTS}π][^\W{SUPERSCRIPTS}π]*"
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME}|π)"
    rf"|`(?P<quoted>[^`]+)`|(?P<power>[{SUPERSCRIPTS}]+)|(?P<symbol>\*\*|\S)"
)
_DEFINITION = re.compile(rf"\s*{_NAME}\s*(\([\w\s,]*\)\s*)?=(?!=)")  # Such as "f(x) =".

Values = Mapping[str, Any]
Node = float | Callable[[Values], Any]


class Token(NamedTuple):
    kind: str
    text: str
    position: int


class Expression:
    """A parsed formula: `expression({"x": 2.0})` is its value.

    Names in `known` are variables, even `e`, and are never read as products such as `xy`.
    """

    def __init__(self, text: str, known: Collection[str] = ()) -> None:
        if not isinstance(text, str):
            raise InputError(f"A formula must be text, not {type(text).__name__}.")
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"The formula is longer than {MOST_CHARACTERS:,} characters.")
        parser = _Parser(text, known)
        self.text = text.strip()
        self._root = parser.whole()
        self.variables = sorted(parser.variables, key=_alphabetical)

    def __call__(self, values: Values) -> Any:
        return _value(self._root, values)


def _alphabetical(name: str) -> list[Any]:
    """The order in which x2 comes before x10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


def _value(node: Node, values: Values) -> Any:
    return node(values) if callable(node) else node


def _tokens(text: str, known: Collection[str]) -> list[Token]:
    definition = _DEFINITION.match(text)
    tokens = []
    for match in _TOKEN.finditer(text, definition.end() if definition else 0):
        kind, position = match.lastgroup or "", match.start()
        word = match[kind]
        if kind == "power":
            exponent = word.translate(_FROM_SUPERSCRIPT)
            tokens += [Token("symbol", "^", position), Token("number", exponent, position)]
        else:
            word = word.translate(_SYMBOLS).replace("**", "^") if kind == "symbol" else word
            tokens.append(Token(kind, word, position))
    letters = {t.text for t in tokens if t.kind == "name"}.union(known) - {"e"}

    def factors(token: Token) -> list[Token]:
        """`xy` is x times y where both are variables."""
        is_word = token.kind != "name" or token.text in known or token.text.lower() in FUNCTIONS
        if is_word or token.text in CONSTANTS or not letters.issuperset(token.text):
            return [token]
        return [token._replace(text=letter) for letter in token.text]

    return [*(part for token in tokens for part in factors(token)), Token("end", "", len(text))]


class _Parser:
    """Recursive descent: a sum of products of signed powers of atoms."""

    def __init__(self, text: str, known: Collection[str]) -> None:
        self.text, self.known = text, known
        self.tokens = _tokens(text, known)[::-1]
        self.variables: set[str] = set()
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def take(self, *symbols: str) -> str | None:
        is_match = self.next.kind == "symbol" and self.next.text in symbols
        return self.tokens.pop().text if is_match else None

    def error(self, cause: str) -> InputError:
        position = self.next.position
        near = self.text[max(0, position - 20) : position + 20].strip()
        return InputError(f"The formula does not parse: {cause}, at {position + 1} in '{near}'.")

    def expected(self, what: str) -> InputError:
        found = f"'{self.next.text}'" if self.next.text else "the end"
        hint = {"|": " (write abs(x))", ",": " (write decimals with a point)", "√": " (write sqrt)"}
        return self.error(f"expected {what} but found {found}{hint.get(self.next.text, '')}")

    def whole(self) -> Node:
        node = self.sum()
        if self.next.kind != "end":
            raise self.expected("an operator")
        return node

    def sum(self) -> Node:
        first, rest = self.product(), []
        while symbol := self.take("+", "-"):
            rest.append((symbol, self.product()))
        return _chain(first, rest)

    def product(self) -> Node:
        first, rest = self.signed(), []
        while True:
            if symbol := self.take("*", "/"):
                rest.append((symbol, self.signed()))
            elif self.next.kind in ("name", "quoted") or self.next[:2] == ("symbol", "("):
                if rest and rest[-1][0] == "/":
                    raise self.error("a/bc is ambiguous, so write a/(bc) or (a/b)c")
                rest.append(("*", self.signed()))
            else:
                return _chain(first, rest)

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise self.error(f"it is nested more than {MOST_NESTING} deep")
        if sign := self.take("+", "-"):
            node = self.signed()
            if sign == "-":
                node = _apply(operator.neg, node) if callable(node) else -node
        else:
            node = self.atom()
            if self.take("^"):
                node = _power(node, self.signed())
        self.depth -= 1
        return node

    def atom(self) -> Node:
        if self.take("("):
            return self.closed(self.sum())
        kind, text, _ = self.next
        if kind == "number" and re.fullmatch(r"-?[0-9.][0-9.]*([eE].+)?", text):
            self.tokens.pop()
            return float(text)
        if kind not in ("name", "quoted"):
            raise self.expected("a number or a name")
        self.tokens.pop()
        is_called = self.next[:2] == ("symbol", "(")
        if kind == "name" and text.lower() in FUNCTIONS and (is_called or text not in self.known):
            return self.call(text.lower())
        if kind == "name" and text not in self.known:
            if text in CONSTANTS:
                return CONSTANTS[text]
            if is_called and len(text.rstrip("0123456789")) > 1:
                raise unknown_name("function", text, FUNCTIONS)
        self.variables.add(text)
        return operator.itemgetter(text)

    def call(self, name: str) -> Node:
        if not self.take("("):
            raise self.expected(f"'(' after {name}")
        arguments = [self.sum()]
        while self.take(","):
            arguments.append(self.sum())
        if len(arguments) != 1 + (name in TWO_ARGUMENTS):
            raise self.error(f"{name} takes {'two arguments' if name in TWO_ARGUMENTS else 'one'}")
        return self.closed(_apply(FUNCTIONS[name], *arguments))

    def closed(self, node: Node) -> Node:
        if not self.take(")"):
            raise self.expected("')'")
        return node


def _apply(function: Callable[..., Any], *arguments: Node) -> Node:
    return lambda values: function(*(_value(argument, values) for argument in arguments))


def _chain(first: Node, rest: list[tuple[str, Node]]) -> Node:
    """Left to right in one node, so that a long sum is not a deep tree."""
    if not rest:
        return first
    return lambda values: functools.reduce(
        lambda total, term: OPERATORS[term[0]](total, _value(term[1], values)),
        rest,
        _value(first, values),
    )


def _power(base: Node, exponent: Node) -> Node:
    # A whole exponent is repeated multiplication: exact, and smooth at 0 and below.
    if isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= 1024:
        return _apply(lambda value: jax.lax.integer_pow(value, int(exponent)), base)
    return _apply(jnp.power, base, exponent)
