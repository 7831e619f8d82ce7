"""All that it takes to go on with some runs, and the checks that they go on with the same things.

This alone in the package knows the engine. What it writes is fixed by docs/saving.md.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab import execute
from gdlab.core.layout import Layout
from gdlab.core.objective import Objective
from gdlab.core.streams import BatchFunction, DiskArrays
from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, Settings, Status, score
from gdlab.execute.records import Records
from gdlab.execute.traced_job import TracedJob
from gdlab.optimizers import SGD, Optimizer
from gdlab.problems import Problem
from gdlab.saving import trees
from gdlab.saving.archive import Document
from gdlab.summary import count, number

GRID = ("starts", "seeds", "paired")
SCORES = ("loss", "validation_loss", "metrics", "validation_metrics")
# The file's names, which never change, and the engine's.
ENDS = {
    "steps": "steps",
    "point_step": "x_step",
    "evaluations": "evaluations",
    "grad_norm": "grad_norm",
    "first_loss": "first_step_loss",
    "sample_loss": "sample_loss",
    "sample_validation_loss": "sample_validation_loss",
}
ROWS_CHECKED_ON_DISK = 256
MOST_INNER_PATH_BYTES = 2**20  # A comparison holds a run for each optimizer.
PROBE_STEPS = 3
MOVES_AGREE_WITHIN = 0.01  # Other hardware rounds otherwise.


def described(
    outcome: Outcome, records: Records | None, needs_code: bool, is_inner: bool
) -> Document:
    job, settings = outcome.job, outcome.job.settings.given()
    keywords = {name: v for name, v in settings.items() if name not in ("until", "executor")}
    stored = {
        "keywords": keywords | ({"dtype": keywords["dtype"].name} if "dtype" in keywords else {}),
        "until": "until" in settings,
        "grid": {name: getattr(job, name) for name in GRID},
        "parameters": trees.described(job.problem.layout),
        "bounds": job.problem.bounds and list(job.problem.bounds),
        "start": job.start_table[0],
        "first_model_state": [leaf[0, ...] for leaf in job.state_table],
        "points": outcome.x,
        "model_state": outcome.model_state,
        "ends": {name: getattr(outcome, field) for name, field in ENDS.items()}
        | {"status": outcome.codes, "statuses": [status.value for status in Status]},
        "scores": {name: getattr(outcome, name) for name in SCORES},
        "records": records and _records(records, outcome, is_inner),
        "validations": outcome.validations,
        "optimizer_state": _state(outcome.state),
        "seconds": outcome.seconds,
    }
    return stored | {
        "losses": _losses(job, stored),
        "moves": _moves(outcome) if needs_code else None,
    }


def rows_of(problem: Problem) -> int | None:
    return None if isinstance(problem.stream, BatchFunction) else problem.rows


def checked_problem(stored: Document, facts: Document, problem: Problem) -> Problem:
    """The problem, frozen and at the saved start, if it is the one that was descended."""

    def wrong(difference: str) -> InputError:
        return InputError(f"This is not the problem that was saved, {facts['name']}: {difference}.")

    if problem.maximize and not facts["maximize"]:
        raise wrong("it is maximised, and the saved one was minimised")
    problem = problem.frozen(stored["keywords"].get("dtype"))
    if difference := _other_form(stored, facts["rows"], problem):
        raise wrong(difference)
    grid = {name: stored["grid"][name] for name in ("starts", "seeds")}
    job = Job(problem, SGD(0.0), Settings.of(stored["keywords"]), **grid)
    if difference := _other_losses(job, stored):
        raise wrong(difference)
    start, state = stored["start"], [np.asarray(leaf) for leaf in stored["first_model_state"]]
    firsts = zip([job.start_table, *job.state_table], [start, *state], strict=True)
    closeness = 64 * _rounding(problem.layout)
    if all(np.allclose(own[0].astype(complex), saved, closeness, 0) for own, saved in firsts):
        return problem
    if job.starts is None and len(job.start_table) > 1:
        raise wrong("it draws other random starts")
    return problem.changed(state_arrays=state).starting_at(start)


def rebuilt(stored: Document, problem: Problem, optimizer: Optimizer, until: Any) -> Outcome:
    settings = Settings.of(stored["keywords"] | {"until": until})
    job = Job(problem, optimizer, settings, **{name: stored["grid"][name] for name in GRID})
    ends, records = stored["ends"], stored["records"]
    if stored["points"].shape != (job.size, problem.layout.size):
        raise ValueError("its points are not those of its runs")
    if records:
        records = Records(*(records[key] for key in ("steps", "path_steps", "values", "metrics")))
    outcome = Outcome(
        job,
        x=stored["points"],
        model_state=stored["model_state"],
        codes=np.array([Status(name).code for name in ends["statuses"]], np.int8)[ends["status"]],
        records=records,
        validations=stored["validations"],
        seconds=stored["seconds"],
        **{field: ends[name] for name, field in ENDS.items()},
    )
    vars(outcome).update({name: stored["scores"][name] for name in SCORES})
    if stored["optimizer_state"] is not None:
        outcome.state = _state_for(job, [leaf["value"] for leaf in stored["optimizer_state"]])
    if stored["moves"] is not None:
        _check_moves(outcome, stored["moves"])
    return outcome


def _records(records: Records, outcome: Outcome, is_inner: bool) -> Document:
    """Without the room for steps that no run took. Inside another result, a long path is cut."""
    steps, path_steps = (s[s <= outcome.steps.max()] for s in (records.steps, records.path_steps))
    may_cut = is_inner and not outcome.job.settings.record_path
    if may_cut and len(path_steps) * outcome.x.nbytes > MOST_INNER_PATH_BYTES:
        path_steps = path_steps[:1]
    values = {
        name: array[:, : len(path_steps if name == "path" else steps)]
        for name, array in records.arrays.items()
    }
    return {
        "steps": steps,
        "path_steps": path_steps,
        "values": values,
        "metrics": records.metric_names,
    }


def _rounding(layout: Layout) -> float:
    return max(float(jnp.finfo(dtype).eps) for dtype in set(layout.dtypes))


def _other_form(stored: Document, rows: int | None, problem: Problem) -> str | None:
    def text(leaf: Document) -> str:
        return f"{leaf['name']}, of shape {tuple(leaf['shape'])} in {leaf['dtype']}"

    def data(rows: int | None) -> str:
        return "a function for its batches" if rows is None else count(rows, "row")

    own, saved = trees.leaves_of(problem.layout), stored["parameters"]["leaves"]
    for now, then in zip(own, saved, strict=False):
        if text(now) != text(then):
            return f"it has the parameter {text(now)}, where the saved one has {text(then)}"
    if len(own) != len(saved):
        return f"it has {count(len(own), 'array')} of parameters, and the saved one {len(saved):,}"
    if rows_of(problem) != rows:
        return f"it has {data(rows_of(problem))}, and the saved one {data(rows)}"
    if list(map(np.shape, problem.state_arrays)) != list(
        map(np.shape, stored["first_model_state"])
    ):
        return "its model has another state"
    return (
        None
        if np.array_equal(problem.bounds or (), stored["bounds"] or ())
        else "its bounds differ"
    )


def _other_losses(job: Job, stored: Document) -> str | None:
    losses, closeness = _losses(job, stored), _rounding(job.problem.layout) ** 0.5 / 8
    if losses.keys() != stored["losses"].keys():
        return "only one of the two has validation rows"
    for name, values in losses.items():
        saved = stored["losses"][name]
        # Near a minimum of 0, all that is left of a loss is the rounding of larger numbers.
        floor = np.finfo(job.dtype).eps * np.nan_to_num(abs(saved[0]), posinf=0)
        for i in np.flatnonzero(~np.isclose(values, saved, closeness, floor, equal_nan=True)):
            place = ("the start", "the end of the run")[i]
            now, then = number(values[i], 10), number(saved[i], 10)
            return f"its {name.replace('_', ' ')} at {place} is {now}, and was {then}"
    return None


def _losses(job: Job, stored: Document) -> dict[str, np.ndarray]:
    """What tells one problem from another: its losses at the first run's start and end."""
    problem, stream = job.problem, job.problem.stream
    if isinstance(stream, DiskArrays):
        some = np.linspace(0, problem.rows - 1, min(problem.rows, ROWS_CHECKED_ON_DISK), dtype=int)
        objective = job.objective_on(problem, stream.read(some))
    else:
        objective = job.objective_on(problem, stream.batch(0, 0)) if stream else job.score
    start = stored["start"], stored["first_model_state"]
    end = stored["points"][0], [leaf[0] for leaf in stored["model_state"]]

    def at(objective: Objective, x: np.ndarray, state: list[np.ndarray]) -> float:
        states = [np.asarray(leaf)[None] for leaf in state]
        return float(score.losses(objective, x[None].astype(job.dtype), states)[0])

    return {
        name: np.array([at(each, *start), at(each, *end)])
        for name, each in {"loss": objective, "validation_loss": job.validation}.items()
        if each is not None
    }


def _moves(outcome: Outcome) -> np.ndarray:
    """What tells one optimizer from another: how far it goes from the start, and from the end."""
    alone = outcome.job.single(0)
    kept = {k: v for k, v in alone.settings.given().items() if k in ("seed", "batch_size", "dtype")}
    if alone.settings.batches is not None:
        kept["batch_size"] = alone.batch_sizes[0]
    job = dataclasses.replace(alone, settings=Settings(PROBE_STEPS, early_stop=False, **kept))
    end = dataclasses.replace(outcome, steps=outcome.x_step)
    # A function may have no batches beyond the run's own.
    goes_on = outcome.state is not None and rows_of(job.problem) is not None
    ways = [(job.x0, None)] + [(outcome.x[0], end)] * goes_on
    with execute.progress.part(1, 1, "checking the optimizer"), np.errstate(all="ignore"):
        moves = [execute.run(job, after, history=False).x[0] - x for x, after in ways]
        return np.array([np.abs(move).sum(dtype=float) for move in moves])


def _check_moves(outcome: Outcome, saved: np.ndarray) -> None:
    job, moves = outcome.job, _moves(outcome)
    sizes = [np.abs(x).sum(dtype=float) for x in (job.start_table[0], outcome.x[0])]
    floors = np.finfo(job.dtype).eps * np.array(sizes[: len(moves)])
    for i in np.flatnonzero(~np.isclose(moves, saved, MOVES_AGREE_WITHIN, floors, True)):
        raise InputError(
            f"This is not the optimizer that was saved: in {PROBE_STEPS} steps from the "
            f"{('start', 'end')[i]} of the run it moves by {number(moves[i], 4)}, and that one "
            f"by {number(saved[i], 4)}. Give it the same rate, schedule and settings."
        )


def _state(state: Any) -> list[Document] | None:
    if state is None:
        return None
    return [
        {"name": jax.tree_util.keystr(path, simple=True, separator="/"), "value": np.asarray(leaf)}
        for path, leaf in jax.tree.leaves_with_path(state)
    ]


def _state_for(job: Job, leaves: list[np.ndarray]) -> Any:
    """The engine may keep one array for all leaves, or one for each: the numbers are the same."""
    optimizer = TracedJob(job).optimizer
    forms = jax.tree.leaves(optimizer.first_state.output_shapes)
    sizes = [form.size for form in forms]
    if sum(sizes) != sum(leaf.size for leaf in leaves):
        raise InputError(
            f"The state of {job.optimizer!r} holds {count(sum(sizes), 'number')}, and the saved "
            f"one {sum(leaf.size for leaf in leaves):,}. Give the optimizer that was saved, with "
            "the same release of Optax."
        )
    if sizes != [leaf.size for leaf in leaves]:
        leaves = np.split(
            np.concatenate([np.ravel(leaf) for leaf in leaves]), np.cumsum(sizes)[:-1]
        )
    pairs = zip(leaves, forms, strict=True)
    return optimizer.state_tree(
        [np.asarray(a, form.dtype).reshape(form.shape) for a, form in pairs]
    )
