"""Rows of the data that break a run: `bad_data`."""

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.core.arrays import Rows, cast, precision
from gdlab.diagnosis.breakdown import Breakdown
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import rows_in_words
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.execute import Status
from gdlab.optimizers.vectors import to_vector
from gdlab.summary import number
from gdlab.tracing import Traced

ENORMOUS = 30  # Times the size of every ordinary row.
MOST_BAD_SHARE = 0.05
NUMBERS_AT_ONCE = 2**22


def missing_values(case: Case) -> Finding | None:
    """Rows that hold NaN or infinity, where the loss does not mask them."""
    sizes = _row_sizes(case)
    rows = np.flatnonzero(~np.isfinite(sizes).all(axis=0)) if sizes.size else np.array([], int)
    if len(rows):
        rows = rows[~np.logical_and(*_finite_by_row(case, rows))]
    if not len(rows):
        return None
    value, place = _largest_value(case, int(np.isfinite(sizes[:, rows[0]]).argmin()), rows[0])
    what = f"{place} is {value}" + ("" if np.isnan(value) else f" in {case.job.dtype}")
    return _blame(case, rows, f"{_the_data(rows)} not finite: {what}.")


def enormous_rows(case: Case) -> Finding | None:
    """A few rows that dwarf all the others, if the run is clearly better without them."""
    for array, sizes in enumerate(_row_sizes(case)):
        order = np.argsort(-np.nan_to_num(sizes))[: int(MOST_BAD_SHARE * len(sizes)) + 2]
        top = sizes[order].astype(float)
        gaps = np.flatnonzero((top[:-1] / ENORMOUS > top[1:]) & (top[1:] > 0))
        if len(sizes) < 4 or not len(gaps):
            continue
        rows, ordinary = np.sort(order[: gaps[-1] + 1]), top[gaps[-1] + 1]
        value, place = _largest_value(case, array, order[0])
        reason = (
            f"{_the_data(rows)} enormous: {place} is {number(value, 3)}, and no other row has a "
            f"value beyond {number(ordinary, 3)}."
        )
        finding = _blame(case, rows, reason)
        if finding.fix:
            return finding
    return None


def rows_that_break_the_loss(case: Case, breakdown: Breakdown) -> Finding | None:
    """Replay the failing batch row by row, at the start, where no step can be at fault."""
    batch = case.job.batch(breakdown.step)
    batch = np.arange(case.problem.rows) if batch is None else np.unique(batch)
    if not len(batch) or np.logical_and(*_finite_by_row(case, batch)).all():
        return None
    losses, gradients = _finite_by_row(case, np.arange(case.problem.rows))
    what = "gradient" if losses.all() else "loss"
    rows = np.flatnonzero(~gradients if losses.all() else ~losses)
    # A gradient that many rows break is the loss's fault, such as a square root at 0.
    if len(rows) > (1 if losses.all() else case.problem.rows / 2) or case.problem.rows == 1:
        return None
    reason = f"{_the_data(rows)} to blame: the {what} there is not finite even at the start."
    for path, array in jax.tree.leaves_with_path(case.problem.data):
        values = np.unique(array[rows])
        if len(values) == 1 and np.sum(array == values[0]) == array[rows].size:
            reason += f" Only there is data{jax.tree_util.keystr(path)} equal to {values[0]}."
    return _blame(case, rows, reason)


def _the_data(rows: np.ndarray) -> str:
    verb = "is" if len(rows) == 1 else "are"
    return f"{rows_in_words(rows.tolist())} of the data (counting from 0) {verb}"


def _blame(case: Case, rows: np.ndarray, reason: str) -> Finding:
    trial = None
    if len(rows) < case.problem.rows:
        run = case.trials.patiently if case.should_arrive else case.trials.run
        trial = run({"drop_rows": rows.tolist()})
    works = trial is not None and trial.is_healthy
    if trial and works and case.run.status != Status.DIVERGED and np.isfinite(case.run.loss):
        # The two losses are over different rows, so score the run on the trial's.
        without = case.loss_at(case.x, trial.outcome.job.objective)
        works = case.is_clearly_lower(trial, without)
    return Finding(Cause.BAD_DATA, reason, trial if works else None, rows.tolist())


def _arrays(case: Case) -> list[np.ndarray]:
    return [array.reshape(len(array), -1) for array in jax.tree.leaves(case.problem.data)]


def _row_sizes(case: Case) -> np.ndarray:
    """The largest magnitude in each row of each array, as the run's precision holds it."""
    with np.errstate(over="ignore"):
        ends = [np.array([a.min(axis=1), a.max(axis=1)], case.job.dtype) for a in _arrays(case)]
    return np.array([np.abs(pair).max(axis=0) for pair in ends])


def _largest_value(case: Case, array: int, row: int) -> tuple[float, str]:
    """The row's most extreme value in one array, and how to index it."""
    paths, leaves = zip(*jax.tree.leaves_with_path(case.problem.data), strict=True)
    values = np.asarray(leaves[array][row], float)
    index = np.unravel_index(np.abs(values).argmax(), values.shape)
    place = f"data{jax.tree_util.keystr(paths[array])}[{', '.join(map(str, (row, *index)))}]"
    return float(values[index]), place


def _finite_by_row(case: Case, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the loss, and the gradient, of each row alone is finite at the start."""
    with precision(case.job.dtype), np.errstate(over="ignore"):
        layout = case.problem.layout
        rows = cast(jax.tree.map(lambda a: a[indices, None], case.problem.data), layout.bits)
        loss = case.problem.traced(jax.tree.map(lambda a: a[0], rows), 1)
        return jax.device_get(_each_row(loss, layout.split(case.x0), rows))


@jax.jit
def _each_row(loss: Traced, params: list[jax.Array], rows: Rows) -> tuple[jax.Array, jax.Array]:
    def is_finite(row: Rows) -> tuple[jax.Array, jax.Array]:
        value, gradient = jax.value_and_grad(loss)(params, row)
        return jnp.isfinite(value), jnp.isfinite(to_vector(gradient)).all()

    return jax.lax.map(is_finite, rows, batch_size=max(1, NUMBERS_AT_ONCE // loss.graph.footprint))
