"""Typed formulas, parsed into a tree of arithmetic. Nothing is ever executed as Python."""

import re
from collections.abc import Collection
from typing import Any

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
from gdlab.problems.tokens import GREEK, Token, tokens_of

MOST_CHARACTERS = 10_000
MOST_NESTING = 50

ROOTS = {"√": "sqrt", "∛": "cbrt"}
HINTS = {
    ",": " (write decimals with a point)",
    ".": " (write a function by its name alone: exp, not np.exp)",
    "~": " (write the model with its parameters, as a + b*x)",
} | dict.fromkeys("=<>≤≥", " (a formula is one expression, with no equation or constraint)")
HINTS |= dict.fromkeys("[]{}", " (group with round brackets)")
WRITTEN_AS = {"pow": "x^n", "cot": "1/tan(x)", "sec": "1/cos(x)", "csc": "1/sin(x)"}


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
        self.tree = parser.whole()
        self.variables = sorted(parser.variables, key=_alphabetical)

    def __call__(self, values: Values) -> Any:
        return value_of(self.tree, values)


def _alphabetical(name: str) -> list[Any]:
    """The order in which x2 comes before x10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


class _Parser:
    """Recursive descent: a sum of products of signed powers of atoms."""

    def __init__(self, text: str, known: Collection[str]) -> None:
        self.text, self.known = text, known
        self.tokens, self.index = tokens_of(text, known), 0
        self.variables: set[str] = set()
        self.depth = 0
        self.closer = ""  # What ends the innermost open group: ")" or "|".

    @property
    def next(self) -> Token:
        return self.tokens[self.index]

    @property
    def last(self) -> Token:
        return self.tokens[self.index - 1]

    def sees(self, *symbols: str) -> bool:
        return self.next.kind == "symbol" and self.next.text in symbols

    def take(self, *symbols: str) -> str | None:
        return self.advance().text if self.sees(*symbols) else None

    def advance(self) -> Token:
        self.index += 1
        return self.last

    def since(self, start: Token) -> str:
        return self.text[start.position : self.next.position].strip()

    def sees_factor(self) -> bool:
        """Whether a factor follows with no sign before it, as in 2x."""
        opens_bars = self.sees("|") and self.closer != "|"
        return self.next.kind in ("name", "quoted") or self.sees("(", *ROOTS) or opens_bars

    def sees_function(self) -> bool:
        kind, text, _ = self.next
        if kind != "name" or text.lower() not in FUNCTIONS:
            return self.sees(*ROOTS)
        return text not in self.known or self.tokens[self.index + 1][:2] == ("symbol", "(")

    def sees_unspaced_name(self) -> bool:
        is_name = self.next.kind == "name" and not self.sees_function()
        return is_name and not self.text[self.next.position - 1].isspace()

    def error(self, cause: str) -> InputError:
        position = self.next.position
        near = self.text[max(0, position - 20) : position + 20].strip()
        return InputError(f"The formula does not parse: {cause}, at {position + 1} in '{near}'.")

    def expected(self, what: str) -> InputError:
        found = f"'{self.next.text}'" if self.next.text else "the end"
        return self.error(f"expected {what} but found {found}{HINTS.get(self.next.text, '')}")

    def ambiguous(self, operation: str, operand: str) -> InputError:
        """The question of whether what comes next belongs to the operand."""
        start, sign = self.next, self.take("/")
        self.signed()
        more = self.since(start)
        joined = more if sign else f"*{more}"
        return InputError(
            f"The formula is ambiguous at {start.position + 1}. Write "
            f"{operation}({operand}{joined}) or {operation}({operand}){joined}."
        )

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
            elif self.sees_factor():
                if rest and rest[-1][0] == "/":
                    raise self.error("a/bc is ambiguous, so write a/(bc) or (a/b)c")
                self.refuse_prose(after_number=isinstance(rest[-1][1] if rest else first, Number))
                rest.append(("*", self.signed()))
            else:
                return Chain(first, tuple(rest)) if rest else first

    def refuse_prose(self, after_number: bool) -> None:
        """A word such as `subject` multiplies only with a sign, or after a number: `2 rate`."""
        for kind, text, _ in [self.last] if after_number else [self.last, self.next]:
            is_word = kind == "name" and len(text) > 1 and text.isalpha() and text.islower()
            if is_word and text not in (*self.known, *GREEK, *FUNCTIONS):
                raise self.error(
                    f"'{text}' looks like a word. Give the expression alone, with no instruction "
                    "or constraint; or, if it is a variable, multiply it with *"
                )

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise self.error(f"it is nested more than {MOST_NESTING} deep")
        if sign := self.take("+", "-"):
            node = _negated(self.signed()) if sign == "-" else self.signed()
        else:
            node = self.power()
        self.depth -= 1
        return node

    def power(self) -> Node:
        start, base = self.next, self.atom()
        operation = self.since(start) + "^"
        if self.next.kind == "superscript":
            return Call("^", (base, self.number()))
        if not self.take("^"):
            return base
        start, exponent = self.next, self.signed()
        if not self.since(start).endswith(")"):
            # x^2y and 10^3x are products, but e^2x, e^-kt and x^1/2 often mean one exponent.
            if isinstance(exponent, Number):
                runs_on = isinstance(base, Number) and base.value != 10 and self.sees_factor()
                runs_on |= abs(exponent.value) == 1 and self.sees("/")
            else:
                runs_on = self.sees_unspaced_name()
            if runs_on:
                raise self.ambiguous(operation, self.since(start))
        return Call("^", (base, exponent))

    def atom(self) -> Node:
        if self.take("("):
            return self.group(")")[0]
        if self.take("|"):
            start, (inside,) = self.next, self.group("|")
            if isinstance(inside, Number):  # As the first two bars of |2|x| - 1| would be read.
                raise self.error(f"the bars at |{self.since(start)} are ambiguous, so write abs()")
            return Call("abs", (inside,))
        if self.sees_function():
            return self.call()
        if self.next.kind not in ("name", "quoted", "number"):
            raise self.expected("a number or a name")
        if self.next.kind == "number":
            return self.number()
        kind, text, _ = self.advance()
        if kind == "name" and text not in self.known:
            if text in CONSTANTS:
                return Number(CONSTANTS[text], text)
            if text in WRITTEN_AS and self.sees_factor():
                raise self.error(f"there is no function {text}, so write {WRITTEN_AS[text]}")
            if self.sees("(") and len(text.rstrip("0123456789")) > 1:
                raise unknown_name("function", text, FUNCTIONS)
        self.variables.add(text)
        return Variable(text)

    def number(self) -> Number:
        if not re.fullmatch(r"-?[0-9.]+([eE].+)?", self.next.text):
            raise self.expected("a number")
        text = self.advance().text
        return Number(float(text), text)

    def call(self) -> Node:
        """`sin(x)`, `sin x`, `sin^2(x)` or `√x`."""
        written = self.advance().text
        name, power = ROOTS.get(written, written.lower()), None
        if self.next.kind == "superscript" or self.take("^"):
            if self.next.kind not in ("number", "superscript") or self.next.text.startswith("-"):
                inverse = f"arc{name}(x) or " if f"arc{name}" in FUNCTIONS else ""
                raise self.error(f"this power is ambiguous, so write {inverse}{name}(x)^n")
            power = self.number()
        if self.take("("):
            arguments = self.group(")", several=True)
        else:
            arguments = [] if name in TWO_ARGUMENTS else [self.bare_argument(written)]
        if len(arguments) != 1 + (name in TWO_ARGUMENTS):
            takes = "two arguments" if name in TWO_ARGUMENTS else "one argument"
            base = " (for base b, write log(x)/log(b))" * (name == "log")
            raise self.error(f"{name} takes {takes}{base}")
        node = Call(name, tuple(arguments))
        return node if power is None else Call("^", (node, power))

    def bare_argument(self, function: str) -> Node:
        """The `2x` of `sin 2x`. It ends at a sign or at the next function."""
        start, factors, is_root = self.next, [self.signed()], function in ROOTS
        if start[:2] == ("symbol", "|") and isinstance(node := factors[0], Call):
            if node.function == "^":  # The power of ln|x|^2 could be taken before or after.
                raise self.error(f"write {function}(|x|^n) or {function}(|x|)^n")
            return node
        while self.sees_factor() and not self.sees_function():
            if is_root or not (isinstance(factors[-1], Number) or self.sees_unspaced_name()):
                raise self.ambiguous(function, self.since(start))
            factors.append(self.signed())
        if self.sees("/") and not is_root and self.tokens[self.index + 1].kind == "number":
            raise self.ambiguous(function, self.since(start))
        first, *rest = factors
        return Chain(first, tuple(("*", factor) for factor in rest)) if rest else first

    def group(self, closer: str, several: bool = False) -> list[Node]:
        outer, self.closer = self.closer, closer
        parts = [self.sum()]
        while several and self.take(","):
            parts.append(self.sum())
        if not self.take(closer):
            raise self.expected(f"'{closer}'")
        self.closer = outer
        return parts


def _negated(node: Node) -> Node:
    if isinstance(node, Number) and not node.text.startswith("-"):
        return Number(-node.value, "-" + node.text)
    return Call("-", (node,))
