"""Typed formulas, parsed into a tree of arithmetic. Nothing is ever executed as Python."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from gdlab.errors import InputError, unknown_name
from gdlab.problems.arithmetic import (
    CONSTANTS,
    FUNCTIONS,
    TWO_ARGUMENTS,
    Call,
    Chain,
    Node,
    Number,
    Values,
    Variable,
    value_of,
)

MOST_CHARACTERS = 10_000
MOST_NESTING = 50

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_FROM_SUPERSCRIPT = str.maketrans(SUPERSCRIPTS, "0123456789-")
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"})
_NAME = rf"[^\W\d{SUPERSCRIPTS}π][^\W{SUPERSCRIPTS}π]*"
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME}|π)"
    rf"|`(?P<quoted>[^`]+)`|(?P<power>[{SUPERSCRIPTS}]+)|(?P<symbol>\*\*|\S)"
)
_DEFINITION = re.compile(rf"\s*{_NAME}\s*(\([\w\s,]*\)\s*)?=(?!=)")  # Such as "f(x) =".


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
        return value_of(self._root, values)


def _alphabetical(name: str) -> list[Any]:
    """The order in which x2 comes before x10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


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
        return Chain(first, tuple(rest)) if rest else first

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
                return Chain(first, tuple(rest)) if rest else first

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise self.error(f"it is nested more than {MOST_NESTING} deep")
        if sign := self.take("+", "-"):
            node = self.signed()
            if sign == "-":
                node = (
                    Number(-node.value, "-" + node.text)
                    if isinstance(node, Number)
                    else Call("-", (node,))
                )
        else:
            node = self.atom()
            if self.take("^"):
                node = Call("^", (node, self.signed()))
        self.depth -= 1
        return node

    def atom(self) -> Node:
        if self.take("("):
            return self.closed(self.sum())
        kind, text, _ = self.next
        if kind == "number" and re.fullmatch(r"-?[0-9.][0-9.]*([eE].+)?", text):
            self.tokens.pop()
            return Number(float(text), text)
        if kind not in ("name", "quoted"):
            raise self.expected("a number or a name")
        self.tokens.pop()
        is_called = self.next[:2] == ("symbol", "(")
        if kind == "name" and text.lower() in FUNCTIONS and (is_called or text not in self.known):
            return self.call(text.lower())
        if kind == "name" and text not in self.known:
            if text in CONSTANTS:
                return Number(CONSTANTS[text], text)
            if is_called and len(text.rstrip("0123456789")) > 1:
                raise unknown_name("function", text, FUNCTIONS)
        self.variables.add(text)
        return Variable(text)

    def call(self, name: str) -> Node:
        if not self.take("("):
            raise self.expected(f"'(' after {name}")
        arguments = [self.sum()]
        while self.take(","):
            arguments.append(self.sum())
        if len(arguments) != 1 + (name in TWO_ARGUMENTS):
            raise self.error(f"{name} takes {'two arguments' if name in TWO_ARGUMENTS else 'one'}")
        return self.closed(Call(name, tuple(arguments)))

    def closed(self, node: Node) -> Node:
        if not self.take(")"):
            raise self.expected("')'")
        return node
