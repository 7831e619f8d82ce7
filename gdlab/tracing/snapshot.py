"""A user's loss, goal or optimizer, as it was when a verb was called."""

import contextlib
import pickle
import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import jax

from gdlab.ambient import Ambient
from gdlab.errors import InputError
from gdlab.tracing.pickling import dumps
from gdlab.tracing.pinning import pinned


class Digestible(Protocol):
    def digest(self) -> bytes: ...


Tracer = Callable[[Any], Any]


class Snapshot:
    """It keeps each trace that was made of `subject`, so that a result can take its steps again.

    Once the verb has run, the snapshot is sealed. A further trace, such as one on other rows, then
    comes from the subject only if that still gives the first trace; else from a pinned copy, if
    that does; else it is refused.
    """

    def __init__(self, subject: Any, what: str) -> None:
        copy, self.arrays = pinned(subject)
        self.subject, self.what, self.is_sealed = subject, what, False
        self.ambient = Ambient.current()  # Its traces hold only under these settings.
        self._candidates: list[Any] = [subject, copy]
        self._traces: dict[Hashable, tuple[Any, Tracer]] = {}
        self._first: tuple[Digestible | bytes, Tracer] | None = None
        self._lock = threading.RLock()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.unchanged()(*arguments, **keywords)

    def trace[Trace: Digestible](
        self, signature: Hashable, tracer: Callable[[Any], Trace]
    ) -> Trace:
        """`tracer(subject)`, made once for each signature."""
        with self._lock:
            if signature not in self._traces:
                self._traces[signature] = tracer(self.unchanged()), tracer
                self._first = self._first or self._traces[signature]
            return self._traces[signature][0]

    @property
    def is_lost(self) -> bool:
        """Whether a pickled copy has come without its subject."""
        return not self._traces and self._candidates in ([], pickle.dumps([]))

    def unchanged(self) -> Any:
        """The subject, or a copy, that computes what it did."""
        if isinstance(self._candidates, bytes):
            self._candidates = self._loaded(self._candidates)
        if not self._candidates:
            raise InputError(
                f"{self.what} did not come with this copy of the result. To take more steps, "
                "give it again, as in run.resume(100, problem=problem)."
            )
        if not (self.is_sealed and self._first):
            return self._candidates[0]
        first, tracer = self._first
        for candidate in self._candidates:
            with contextlib.suppress(InputError):
                if _digest(tracer(candidate)) == _digest(first):
                    return candidate
        raise InputError(
            f"{self.what}, or data that it reads, has changed since this result was made, and "
            "this needs it as it was. Undo the change, or run it again."
        )

    def __getstate__(self) -> dict[str, Any]:
        """Traces cannot be pickled, so the subject goes in their place, if it can."""
        try:
            stored = dumps([self.unchanged()])
        except Exception:  # The numbers of a result must not be lost for the sake of its function.
            stored = pickle.dumps([])
        first = self._first and (_digest(self._first[0]), self._first[1])
        return {"what": self.what, "_candidates": stored, "_first": first}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Snapshot.__init__(self, None, state["what"])
        vars(self).update(state, is_sealed=True)

    def _loaded(self, stored: bytes) -> list[Any]:
        try:
            with jax.enable_x64(True):  # Otherwise JAX's arrays would come back rounded.
                return pickle.loads(stored)
        except Exception as error:
            raise InputError(f"{self.what} cannot be loaded in this process: {error}") from error


def _digest(traced: Digestible | bytes) -> bytes:
    return traced if isinstance(traced, bytes) else traced.digest()
