"""Results in files that hold arrays and JSON, and never code. docs/saving.md fixes the format."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gdlab import tables
from gdlab.errors import InputError
from gdlab.problems import Problem
from gdlab.saving import archive, documents, optimizers, results
from gdlab.saving.results import Saved, SavedFit, SavedRuns
from gdlab.verbs.calling import checked_problem, verb
from gdlab.verbs.fit import Fit
from gdlab.verbs.result import PAGE_SUFFIXES, PLOT_SUFFIXES, PathLike, Result

OTHER_SUFFIXES = (*tables.TABLE_SUFFIXES, *PLOT_SUFFIXES, *PAGE_SUFFIXES, ".xlsx", ".py", ".ipynb")


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that `save` could not write, before any long work is done."""
    tables.check_output(path, inputs=inputs)
    if (suffix := Path(path).suffix.lower()) in OTHER_SUFFIXES:
        raise InputError(
            f"Cannot write {path}: a saved result is no {suffix} file. "
            f"Call it {Path(path).with_suffix('.gdlab')}."
        )


def save(result: Result, path: PathLike, inputs: Iterable[PathLike]) -> Path:
    is_fit = isinstance(result, Fit) and not isinstance(result, Saved)
    table = vars(result)["prepared"].path if is_fit else None
    check_output(path, [*inputs, *filter(None, [table])])
    document = documents.described(result)
    with tables.whole_file(path) as draft:
        archive.write(document, draft)
    return Path(path).expanduser()


@verb
def load(
    path: PathLike,
    problem: Problem | None = None,
    *,
    optimizer: Any = None,
    until: Callable[[Any], Any] | None = None,
) -> Any:
    """Open a file that `save` wrote. It holds no code, and none that it names is run.

    Args:
        path: The file.
        problem: The problem that was descended, which is checked against the file. A run needs it
            to resume, diagnose or draw its path. A fit predicts without it.
        optimizer: Only if it had code of your own: a class, a schedule or a ready-made chain. It is
            checked too. For a comparison, a dict by label.
        until: The goal, if there was one as a function.

    Returns:
        The `Run`, `Sweep`, `Tuning`, `Comparison` or `Fit`, with its attributes and its summary.

    >>> load("run.gdlab", problem).resume(100)
    """
    file = Path(path).expanduser()
    document = archive.read(file)
    with archive.checked(file):
        saved = results.opened(document, file)
    if problem is None:
        if optimizer is not None or until is not None:
            raise InputError("`optimizer` and `until` are for taking steps: give `problem` too.")
        return saved
    if isinstance(saved, SavedRuns | SavedFit):  # A search has many settings.
        optimizers.check_settings(optimizer, saved.optimizer)
    with archive.checked(file, unless=InputError):
        return saved.given(checked_problem(problem, saved.problem.maximize), optimizer, until)
