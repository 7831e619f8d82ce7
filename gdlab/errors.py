"""The one error that gdlab raises, and the wording for a name that it does not know."""

import difflib
from collections.abc import Iterable

MOST_CHOICES_SHOWN = 12


class InputError(ValueError):
    """The input cannot be used; the message names the cause."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a misspelt name: it offers the nearest valid one, and lists the choices."""
    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""
    listed = ", ".join(list(by_folded.values())[:MOST_CHOICES_SHOWN])
    more = ", ..." if len(by_folded) > MOST_CHOICES_SHOWN else ""
    return InputError(f"There is no {kind} '{name}'.{hint} Choices: {listed}{more}")
