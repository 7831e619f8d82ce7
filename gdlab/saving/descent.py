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
from gdlab.errors import InputError
from gdlab.execute import Job, Outcome, Settings, Status, score
from gdlab.execute.records import Records
from gdlab.execute.traced_job import TracedJob
from gdlab.optimizers import SGD, Optimizer
from gdlab.problems import Problem
from gdlab.saving import trees
from gdlab.saving.archive import Document
from gdlab.summary import count, number

MOST_INNER_PATH_BYTES = 2**20  # A comparison holds a run for each optimizer.
PROBE_STEPS = 3
MOVES_AGREE_WITHIN = 0.01  # Other hardware rounds otherwise.


def described(
    outcome: Outcome, records: Records | None, needs_code: bool, is_inner: bool
) -> Document:
    job, settings = outcome.job, outcome.job.settings.given()
    keywords = {name: v for name, v in settings.items() if name not in ("until", "executor")}
    start, names = job.start_table[0], list(Status)
    return {
        "keywords": keywords | ({"dtype": keywords["dtype"].name} if "dtype" in keywords else {}),
        "until": "until" in settings,
        "grid": {"starts": job.starts, "seeds": job.seeds, "paired": job.paired},
        "parameters": trees.described(job.problem.layout),
        "start": start,
        "points": outcome.x,
        "ends": {
            "statuses": [status.value for status in names],
            "status": outcome.codes,
            "steps": outcome.steps,
            "evaluations": outcome.evaluations,
            "loss": outcome.loss,
            "grad_norm": outcome.grad_norm,
            "first_loss": outcome.first_step_loss,
            "validation_loss": outcome.validation_loss,
        },
        "records": records and _records(records, outcome, is_inner),
        "optimizer_state": _state(outcome.state),
        "seconds": outcome.seconds,
        "losses": _losses(job, start, outcome.x[0]),
        "moves": _moves(outcome) if needs_code else None,
    }


def checked_problem(stored: Document, facts: Document, problem: Problem) -> Problem:
    """The problem, frozen and at the saved start, if it is the one that was descended."""

    def wrong(difference: str) -> InputError:
        return InputError(f"This is not the problem that was saved, {facts['name']}: {difference}.")

    problem = problem.frozen(stored["keywords"].get("dtype"))
    if difference := _other_leaves(stored["parameters"]["leaves"], problem.layout):
        raise wrong(difference)
    if problem.rows != facts["rows"]:
        raise wrong(f"it has {count(problem.rows, 'row')}, and the saved one {facts['rows']:,}")
    job = Job(
        problem, SGD(0.0), Settings.of(stored["keywords"]), **_grid(stored) | {"paired": False}
    )
    start = stored["start"].astype(job.dtype)
    losses = _losses(job, start, stored["points"][0].astype(job.dtype))
    if losses.keys() != stored["losses"].keys():
        raise wrong("only one of the two has validation rows")
    for name, values in losses.items():
        saved = stored["losses"][name]
        # Near a minimum of 0, all that is left of a loss is the rounding of larger numbers.
        floor = np.finfo(job.dtype).eps * np.nan_to_num(abs(saved[0]), posinf=0)
        agree = np.isclose(values, saved, _rounding(problem.layout) ** 0.5 / 8, floor, True)
        for i in np.flatnonzero(~agree):
            place = ("the start", "the end of the run")[i]
            now, then = number(values[i], 10), number(saved[i], 10)
            raise wrong(f"its {name.replace('_', ' ')} at {place} is {now}, and was {then}")
    if np.allclose(job.start_table[0], start, rtol=64 * _rounding(problem.layout), atol=0):
        return problem
    if len(job.start_table) > 1:
        raise wrong("it draws other random starts")
    return problem.starting_at(start)


def rebuilt(stored: Document, problem: Problem, optimizer: Optimizer, until: Any) -> Outcome:
    settings = Settings.of(stored["keywords"] | {"until": until})
    job = Job(problem, optimizer, settings, **_grid(stored))
    ends, records = stored["ends"], stored["records"]
    if stored["points"].shape != (job.size, problem.layout.size):
        raise InputError(f"The optimizer {optimizer!r} does not give the runs that were saved.")
    codes = np.array([Status(name).code for name in ends["statuses"]], np.int8)
    outcome = Outcome(
        job,
        x=stored["points"],
        codes=codes[ends["status"]],
        steps=ends["steps"],
        evaluations=ends["evaluations"],
        loss=ends["loss"],
        grad_norm=ends["grad_norm"],
        first_step_loss=ends["first_loss"],
        validation_loss=ends["validation_loss"],
        records=records and Records(records["steps"], records["path_steps"], records["values"]),
        seconds=stored["seconds"],
    )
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
    return {"steps": steps, "path_steps": path_steps, "values": values}


def _grid(stored: Document) -> dict[str, Any]:
    return {name: stored["grid"][name] for name in ("starts", "seeds", "paired")}


def _rounding(layout: Layout) -> float:
    return max(float(jnp.finfo(dtype).eps) for dtype in set(layout.dtypes))


def _other_leaves(saved: list[Document], layout: Layout) -> str | None:
    def text(leaf: Document) -> str:
        return f"{leaf['name']}, of shape {tuple(leaf['shape'])} in {leaf['dtype']}"

    own = trees.leaves_of(layout)
    for now, then in zip(own, saved, strict=False):
        if now != then:
            return f"it has the parameter {text(now)}, where the saved one has {text(then)}"
    if len(own) != len(saved):
        return f"it has {count(len(own), 'array')} of parameters, and the saved one {len(saved):,}"
    return None


def _losses(job: Job, start: np.ndarray, end: np.ndarray) -> dict[str, np.ndarray]:
    """What tells one problem from another: its losses over all rows at two points."""
    objectives = {"loss": job.score, "validation_loss": job.validation}
    return {
        name: np.concatenate([score.losses(objective, x[None]) for x in (start, end)], dtype=float)
        for name, objective in objectives.items()
        if objective is not None
    }


def _moves(outcome: Outcome) -> np.ndarray:
    """What tells one optimizer from another: how far it goes from the start, and from the end."""
    alone = outcome.job.single(0)
    kept = {k: v for k, v in alone.settings.given().items() if k in ("seed", "batch_size", "dtype")}
    job = dataclasses.replace(alone, settings=Settings(PROBE_STEPS, early_stop=False, **kept))
    ways = [(job.x0, None)] + [(outcome.x[0], outcome)] * (outcome.state is not None)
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
    forms, structure = jax.tree.flatten(TracedJob(job).optimizer.first_state.output_shapes)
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
    return structure.unflatten([np.asarray(a, form.dtype).reshape(form.shape) for a, form in pairs])
