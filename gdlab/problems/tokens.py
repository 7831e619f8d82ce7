"""A formula's text as numbers, names and symbols, with words such as `xy` read as products."""

import itertools
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from gdlab.errors import InputError
from gdlab.problems.arithmetic import CONSTANTS, FUNCTIONS, TWO_ARGUMENTS

_SMALL = "alpha beta epsilon zeta eta iota kappa mu nu rho tau upsilon chi"
_ALSO_CAPITAL = "gamma delta theta lambda xi pi sigma phi psi omega"
GREEK = f"{_SMALL} {_ALSO_CAPITAL} {_ALSO_CAPITAL.title()}".split()
USUAL_VARIABLES = {"x", "y", "z"}

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_FROM_SUPERSCRIPT = str.maketrans(_SUPERSCRIPTS, "0123456789-")
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"})
_FRACTIONS = "¼-¾⅐-⅞"
_NAME = rf"[^\W\d{_SUPERSCRIPTS}{_FRACTIONS}π][^\W{_SUPERSCRIPTS}{_FRACTIONS}π]*"
# Numbers with two readings, and how to write each.
_DOUBTFUL = {
    rf"(?<![\w.^])[0-9.]+\s*[{_FRACTIONS}]": "Write + or * before the fraction",
    r"(?<![\w.])[0-9.]+e\+[0-9]+(?=[^\W\d]|\()": "Write * before e if it is the constant, or else "
    "after the number",
}
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME}|π)"
    rf"|`(?P<quoted>[^`]+)`|(?P<superscript>[{_SUPERSCRIPTS}]+)|(?P<symbol>\*\*|\S)"
)
_DEFINITION = re.compile(rf"\s*{_NAME}\s*(?:\(([\w\s,]*)\)\s*)?=(?!=)")  # Such as "f(x) =".
_ONE_ARGUMENT = "|".join(sorted(FUNCTIONS.keys() - TWO_ARGUMENTS, key=len, reverse=True))
_LETTER = r"[^\W\d_](?:_?[0-9]+)?"  # Such as x, x1 or x_1.
_PIECE = re.compile(rf"{_ONE_ARGUMENT}|{'|'.join(GREEK)}|{_LETTER}|.")


class Token(NamedTuple):
    kind: str  # "number", "name", "quoted", "superscript", "symbol" or "end".
    text: str
    position: int


def tokens_of(text: str, known: Collection[str]) -> list[Token]:
    """Names in `known`, and the arguments in a leading `f(a, b) =`, are never taken apart."""
    definition = _DEFINITION.match(text)
    declared = {*known, *re.findall(r"\w+", definition[1] or "" if definition else "")}
    matches = _TOKEN.finditer(text, definition.end() if definition else 0)
    found = [token for match in matches for token in _spelt_out(_token(match))]
    for pattern, advice in _DOUBTFUL.items():
        if doubt := re.search(pattern, re.sub("`[^`]+`", "``", text)):
            raise InputError(f"'{doubt[0]}' in the formula is ambiguous. {advice}.")
    found.append(Token("end", "", len(text)))
    alone = {token.text for token in found if token.kind in ("name", "quoted")} - {"e"}
    variables = alone | declared | (set() if declared else USUAL_VARIABLES)
    tokens = []
    for token, after in zip(found, [*found[1:], found[-1]], strict=True):
        is_named = token.text in (*declared, *CONSTANTS, *GREEK) or token.text.lower() in FUNCTIONS
        if token.kind != "name" or is_named:
            tokens.append(token)
            continue
        is_raised = after.kind == "superscript" or after.text == "^"
        # An e is the constant only as the base of a power: xe^x, but not t - te.
        base = {"e"} if is_raised and token.text.endswith("e") else set()
        position = token.position
        for factor in _factors(token.text, variables | base | {"pi"}, declared | base, bool(known)):
            tokens.append(Token("name", factor, position))
            position += len(factor)
    return tokens


def _token(match: re.Match[str]) -> Token:
    kind = match.lastgroup or ""
    word = match[kind]
    if kind == "superscript":
        word = word.translate(_FROM_SUPERSCRIPT)
    elif kind == "symbol":
        word = word.translate(_SYMBOLS).replace("**", "^")
    return Token(kind, word, match.start())


def _spelt_out(token: Token) -> list[Token]:
    """A fraction such as ½ is (1/2)."""
    if token.kind != "symbol" or not re.fullmatch(f"[{_FRACTIONS}]", token.text):
        return [token]
    above, below = re.findall("[0-9]+", unicodedata.normalize("NFKC", token.text))
    parts = "(", above, "/", below, ")"
    return [Token("number" if p.isdigit() else "symbol", p, token.position) for p in parts]


def _factors(word: str, variables: set[str], declared: set[str], has_context: bool) -> list[str]:
    """The word's pieces if it is clearly a product, itself if a name, and else a question."""
    pieces = _PIECE.findall(word)
    if len(pieces) == 1 or not all(piece[0].isalpha() for piece in pieces):
        return [word]
    strangers = [piece for piece in pieces if piece not in variables and piece not in FUNCTIONS]
    # `sinx` is a sine, but `cost` beside a t may be a cost.
    arguments = {b for a, b in itertools.pairwise(pieces) if a in FUNCTIONS}
    if not strangers and arguments <= USUAL_VARIABLES:
        return pieces
    if has_context:
        # Beside a column t, `kt` may lack a sign, while `tc` is a t with a subscript.
        is_doubtful = strangers in ([], pieces[:1]) and pieces[-1] in declared
    else:
        is_doubtful = len(strangers) <= 1 and not variables.isdisjoint(pieces)
        is_doubtful |= all(piece[-1].isdigit() for piece in pieces)
    if is_doubtful:
        product = "".join(p + ("(" if p in FUNCTIONS else "*") for p in pieces)[:-1]
        product += ")" * product.count("(")
        raise InputError(
            f"'{word}' in the formula is ambiguous. Write {product} if that is what it means, "
            f"or `{word}`, in backticks, if it is one name."
        )
    return [word]
