"""Rows of the data that break a run: `bad_data`."""

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows, cast, precision
from gdlab.core.convention import TracedLoss
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import rows_in_words
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.subject import Subject
from gdlab.errors import InputError
from gdlab.optimizers.vectors import to_vector
from gdlab.summary import number

ENORMOUS = 30  # Times the size of every ordinary row.
ENORMOUS_UNTRIED = 1000  # Where no trial can show that the rows do harm.
MOST_BAD_SHARE = 0.05
NUMBERS_AT_ONCE = 2**22


def _may_be_spoilt(subject: Subject) -> bool:
    has_arrived = isinstance(subject, Case) and subject.run.has_arrived
    return bool(subject.problem.data and len(subject.rows_in_use) and not has_arrived)


@probe(Stage.DATA, "no value is missing", _may_be_spoilt, needs_run=False)
def missing_values(subject: Subject) -> Finding | None:
    """Rows that hold NaN or infinity, where the loss does not mask them."""
    sizes = _row_sizes(subject)
    places = np.flatnonzero(~np.isfinite(sizes).all(axis=0))
    if len(places):
        places = places[~np.logical_and(*_finite_by_row(subject, subject.rows_in_use[places]))]
    if not len(places):
        return None
    rows = subject.rows_in_use[places]
    value, place = _largest_value(subject, int(np.isfinite(sizes[:, places[0]]).argmin()), rows[0])
    what = f"{place} is {value}" + ("" if np.isnan(value) else f" in {subject.job.dtype}")
    return _blame(subject, rows, f"{_the_data(rows)} not finite: {what}.")


@probe(Stage.DATA, "no row dwarfs the rest", _may_be_spoilt, needs_run=False)
def enormous_rows(subject: Subject) -> Finding | None:
    """A few rows that dwarf all the others, if the run is clearly better without them."""
    has_run = isinstance(subject, Case)
    for array, sizes in enumerate(_row_sizes(subject)):
        order = np.argsort(-np.nan_to_num(sizes, posinf=0))[: int(MOST_BAD_SHARE * len(sizes)) + 2]
        top = sizes[order].astype(float)
        times = ENORMOUS if has_run else ENORMOUS_UNTRIED
        gaps = np.flatnonzero((top[:-1] / times > top[1:]) & (top[1:] > 0))
        if len(sizes) < 4 or not len(gaps):
            continue
        largest, ordinary = subject.rows_in_use[order[: gaps[-1] + 1]], top[gaps[-1] + 1]
        value, place = _largest_value(subject, array, largest[0])
        reason = (
            f"{_the_data(np.sort(largest))} enormous: {place} is {number(value, 3)}, and no other "
            f"row has a value beyond {number(ordinary, 3)}."
        )
        finding = _blame(subject, np.sort(largest), reason)
        if finding.fix or not has_run:
            return finding
    return None


def broken_at_the_start(subject: Subject, step: int) -> Finding | None:
    """Replay the failing batch row by row, at the start, where no step can be at fault."""
    every, batch = subject.rows_in_use, subject.job.batch(step)
    batch = every if batch is None else np.unique(batch)
    if len(every) < 2 or np.logical_and(*_finite_by_row(subject, batch)).all():
        return None
    losses, gradients = _finite_by_row(subject, every)
    what = "gradient" if losses.all() else "loss"
    places = np.flatnonzero(~gradients if losses.all() else ~losses)
    # A gradient that many rows break is the loss's fault, such as a square root at 0.
    if not 0 < len(places) <= (1 if losses.all() else len(every) / 2):
        return None
    rows = every[places]
    reason = f"{_the_data(rows)} to blame: the {what} there is not finite even at the start."
    for name, array in zip(subject.array_names, _arrays(subject, every), strict=True):
        values = np.unique(array[places])
        if len(values) == 1 and np.sum(array == values[0]) == array[places].size:
            reason += f" Only there is {name} equal to {values[0]}."
    return _blame(subject, rows, reason)


def _the_data(rows: np.ndarray) -> str:
    verb = "is" if len(rows) == 1 else "are"
    return f"{rows_in_words(rows.tolist())} of the data (counting from 0) {verb}"


def _blame(subject: Subject, rows: np.ndarray, reason: str) -> Finding:
    trial, problem = None, subject.problem
    if isinstance(case := subject, Case) and len(rows) < problem.rows and not problem.stream:
        run = case.trials.patiently if case.is_solved_exactly else case.trials.run
        trial = run({"drop_rows": rows.tolist()})
        works = trial is not None and trial.is_healthy
        if trial and works and case.is_alive and np.isfinite(case.run.loss):
            # The two losses are over different rows, so score the run on the trial's.
            works = case.is_clearly_lower(trial, case.loss_at(case.x, trial.outcome.job.sample))
        trial = trial if works else None
    return Finding(Cause.BAD_DATA, reason, trial, rows_in_words(rows.tolist()), rows.tolist())


def _arrays(subject: Subject, indices: np.ndarray) -> list[np.ndarray]:
    is_all = len(indices) == subject.problem.rows  # Then they need no copy.
    return jax.tree.leaves(subject.problem.data if is_all else subject.rows_at(indices))


def _row_sizes(subject: Subject) -> np.ndarray:
    """The largest magnitude in each row of each array, as the run's precision holds it."""

    def gather() -> np.ndarray:
        flat = (a.reshape(len(a), -1).real for a in _arrays(subject, subject.rows_in_use))
        ends = [np.array([a.min(axis=1), a.max(axis=1)], subject.job.dtype) for a in flat]
        return np.array([np.abs(pair).max(axis=0) for pair in ends])

    return subject.note(_row_sizes, gather)


def _largest_value(subject: Subject, array: int, row: int) -> tuple[float, str]:
    """The row's most extreme value in one array, and how to index it."""
    values = np.asarray(jax.tree.leaves(subject.rows_at(np.array([row])))[array][0], float)
    index = np.unravel_index(np.abs(values).argmax(), values.shape)
    place = f"{subject.array_names[array]}[{', '.join(map(str, (row, *index)))}]"
    return float(values[index]), place


def _finite_by_row(subject: Subject, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the loss, and the gradient, of each row alone is finite at the start."""
    with precision(subject.job.dtype):
        layout = subject.problem.layout
        rows = cast(jax.tree.map(lambda a: a[:, None], subject.rows_at(indices)), layout.bits)
        try:
            loss = subject.problem.traced(jax.tree.map(lambda a: a[0], rows), 1)
        except InputError:  # It cannot take one row alone.
            return np.ones(len(indices), bool), np.ones(len(indices), bool)
        return jax.device_get(_each_row(loss, layout.split(subject.x0), rows))


@jax.jit
def _each_row(loss: TracedLoss, params: list[jax.Array], rows: Rows) -> tuple[jax.Array, jax.Array]:
    def is_finite(row: Rows) -> tuple[jax.Array, jax.Array]:
        value, gradient = jax.value_and_grad(loss)(params, row)
        return jnp.isfinite(value), jnp.isfinite(to_vector(gradient)).all()

    return jax.lax.map(is_finite, rows, batch_size=max(1, NUMBERS_AT_ONCE // loss.graph.footprint))
