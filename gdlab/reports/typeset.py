"""A parsed formula in Matplotlib's notation for mathematics."""

import re

from gdlab.problems import Problem
from gdlab.problems.arithmetic import Call, Chain, Node, Number, Variable
from gdlab.problems.formulas import Formula
from gdlab.problems.tokens import GREEK

LONGEST = 76
PLAIN_NAME = re.compile(r"([A-Za-zα-ω]+)_?([A-Za-z0-9]*)")
AROUND = {"abs": "{{|{}|}}", "sqrt": r"\sqrt{{{}}}", "cbrt": r"\sqrt[3]{{{}}}"}
MOST_BRACKETS = 8  # Matplotlib's parser recurses deeply for each level.


def formula_of(problem: Problem | None) -> tuple[str, str] | None:
    """The formula as typed and as typeset. None unless it is short, and its names are plain."""
    if not isinstance(problem, Formula):
        return None
    expression = problem.expression
    if len(expression.text) > LONGEST or not all(map(PLAIN_NAME.fullmatch, expression.variables)):
        return None
    text = notation(expression.tree)
    opened = [{"{": 1, "}": -1}.get(character, 0) for character in text]
    depth = max(sum(opened[:end]) for end in range(len(opened) + 1))
    return (expression.text, text) if depth <= MOST_BRACKETS else None


def notation(node: Node) -> str:
    match node:
        case Number(_, text):
            digits, _, exponent = text.lower().partition("e")
            if digits.strip("-") and exponent:
                return rf"{digits}\cdot 10^{{{int(exponent)}}}"
            return text.replace("pi", "π")
        case Variable(name):
            return _name(name)
        case Chain(first, rest) if _is_sum(node):
            return notation(first) + "".join(sign + _factor(term) for sign, term in rest)
        case Chain(first, rest):
            return _product(first, rest)
        case Call("-", (operand,)):
            return "-" + _factor(operand)
        case Call("^", (base, exponent)):
            text = notation(base)
            is_atom = isinstance(base, Variable) or bool(re.fullmatch(r"[\w.]+", text))
            is_atom = is_atom or (isinstance(base, Call) and base.function == "abs")
            return f"{{{text if is_atom else _bracketed(text)}}}^{{{notation(exponent)}}}"
    inside = ", ".join(map(notation, node.arguments))
    if node.function in AROUND:
        return AROUND[node.function].format(inside)
    return rf"\mathrm{{{node.function}}}{_bracketed(inside)}"


def _name(name: str) -> str:
    letters, index = PLAIN_NAME.findall(name)[0]
    if letters in GREEK:
        letters = f"\\{letters} "
    elif len(letters) > 1:
        letters = rf"\mathrm{{{letters}}}"
    return f"{letters}_{{{index}}}" if index else letters


def _product(first: Node, rest: tuple[tuple[str, Node], ...]) -> str:
    text = _bracketed(notation(first)) if _is_sum(first) else notation(first)
    for sign, node in rest:
        factor = _factor(node)
        if sign == "/":
            text += "/" + (_bracketed(notation(node)) if isinstance(node, Chain) else factor)
        else:
            needs_dot = "/" in text or re.match(r"\{*[0-9.]", factor)
            text += (r"\cdot " if needs_dot else r"\,") + factor
    return text


def _factor(node: Node) -> str:
    text = notation(node)
    return _bracketed(text) if _is_sum(node) or text.startswith("-") else text


def _is_sum(node: Node) -> bool:
    return isinstance(node, Chain) and node.rest[0][0] in "+-"


def _bracketed(text: str) -> str:
    return f"{{({text})}}"
