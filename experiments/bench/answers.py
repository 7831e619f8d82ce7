"""What an answer costs: about a network, in plain runs of it; and the wait for a first call."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import gdlab as gd
from experiments.bench import expert, tasks, tuning
from experiments.bench.race import Race, close

ROWS, HELD_OUT, RATE = 25_000, 400, 3e-3
BUDGET: dict[str, Any] = {"steps": 400, "batch_size": 12}
MOST_GROWTH = 1.3

# It gets a function that makes the problem, and gives the call to time.
Answer = Callable[[Callable[[], gd.Problem]], Callable[[], Any]]


def _minimize(problem: Callable[[], gd.Problem]) -> Callable[[], Any]:
    return lambda: gd.minimize(problem(), gd.Adam(RATE), **BUDGET).validation_loss


def _explain(problem: Callable[[], gd.Problem]) -> Callable[[], Any]:
    run = gd.minimize(made := problem(), gd.Adam(RATE), **BUDGET)
    return lambda: repr(gd.explain(made, at=run))


def _diagnose(problem: Callable[[], gd.Problem]) -> Callable[[], Any]:
    return lambda: repr(gd.minimize(problem(), gd.Adam(RATE), **BUDGET).diagnose())


def _tune(problem: Callable[[], gd.Problem]) -> Callable[[], Any]:
    return lambda: repr(gd.tune(problem(), gd.Adam(1e-3), **BUDGET))


def _compare(problem: Callable[[], gd.Problem]) -> Callable[[], Any]:
    return lambda: repr(gd.compare(problem(), [gd.Adam(RATE), gd.SGD(0.1)], seeds=3, **BUDGET))


# With the most plain runs that each may cost.
ANSWERS: dict[str, tuple[Answer, float]] = {
    "minimize": (_minimize, 1.5),
    "explain": (_explain, 8),
    "diagnose": (_diagnose, 8),
    "tune": (_tune, 10),
    "compare": (_compare, 6),
}


def in_plain_runs(name: str) -> Race:
    answer, limit = ANSWERS[name]
    problem = _transformer(ROWS)
    made, shape = problem(), (BUDGET["steps"], BUDGET["batch_size"])
    batches = np.random.default_rng(0).permutation(ROWS)[: np.prod(shape)].reshape(shape)
    run = expert.descent(made.loss, optax.adam, BUDGET["steps"])
    plain = expert.on_host(
        lambda order, *rest: run(RATE, *rest, batches=order),
        *(batches, made.x0, *made.data),
        dtype="float32",
    )
    return Race(answer(problem), {"one plain Optax run": plain}, limit=limit)


def with_more_rows(name: str) -> Race:
    answer = ANSWERS[name][0]
    usual = {"a tenth of the rows": answer(_transformer(ROWS))}
    return Race(answer(_transformer(10 * ROWS)), usual, limit=MOST_GROWTH, fewest_repeats=3)


def first_minimize() -> Race:
    import optimistix

    def loss(x: Any, _: Any = None) -> Any:
        return expert.rosenbrock(x) + jnp.sum(jnp.cosh(x - 1))

    def peer() -> Any:
        with jax.enable_x64(True):
            solver = optimistix.BFGS(rtol=1e-9, atol=1e-9)
            return jax.device_get([optimistix.minimise(loss, solver, jnp.asarray(start)).value])

    start = np.array([-1.2, 1.0, 0.5])
    return Race(
        lambda: [gd.minimize(gd.Problem(lambda x: loss(x), start)).x],
        {"Optimistix's BFGS": peer},
        close(1e-5),
        limit=1 / 0.6,
        is_first_call=True,
    )


def first_formula_fit() -> Race:
    import optimistix

    table, start = _decay_table(), {"A": 1.0, "tau": 1.0, "C": 0.0}

    def residuals(p: Any, rows: Any) -> Any:
        return p[0] * jnp.exp(-rows[0] / p[1]) + p[2] - rows[1]

    def peer() -> Any:
        with jax.enable_x64(True):
            solver = optimistix.LevenbergMarquardt(rtol=1e-9, atol=1e-9)
            x0, rows = jnp.array([*start.values()]), jnp.asarray(table.to_numpy().T)
            return jax.device_get([optimistix.least_squares(residuals, solver, x0, rows).value])

    return Race(
        lambda: [_fit_decay(table, start).coefficients[list(start)].to_numpy()],
        {"Optimistix's Levenberg-Marquardt": peer},
        close(1e-5),
        limit=1 / 0.6,
        is_first_call=True,
    )


def first_formula_fit_with_no_start() -> Race:
    return Race(functools.partial(_fit_decay, _decay_table(), None), is_first_call=True)


def compare_networks() -> Race:
    """The whole command: on the reference penguins if they are at hand, else on their like."""
    path = Path(os.environ.get("GDLAB_REFERENCE_DATA", "."), "tables", "penguins.csv")
    if not path.is_file():
        random, path = np.random.default_rng(0), Path("penguins.csv")
        kinds = random.integers(3, size=333)
        table = pd.DataFrame(random.normal(size=(333, 8)) + 4.5 * np.eye(3, 8)[kinds])
        table.add_prefix("x").assign(species=np.array([*"abc"])[kinds]).to_csv(path, index=False)
    return tasks.verb(f"compare {path} --target species --model mlp")


def tune_network() -> Race:
    return dataclasses.replace(tuning.tune_network(), limit=1 / 4)


def _transformer(rows: int) -> Callable[[], gd.Problem]:
    from experiments.bench import attention  # It needs Flax.

    start, arrays = attention.start(), attention.sequences(HELD_OUT + rows)
    validation, data = ([a[part] for a in arrays] for part in np.s_[:HELD_OUT, HELD_OUT:])
    return lambda: gd.Problem(attention.loss, start, tuple(data), tuple(validation))


def _decay_table() -> pd.DataFrame:
    t = np.linspace(0, 10, 40)
    noise = np.random.default_rng(0).normal(0, 0.05, len(t))
    return pd.DataFrame({"t": t, "y": 3 * np.exp(-t / 2.5) + 0.5 + noise})


def _fit_decay(table: pd.DataFrame, start: dict[str, float] | None) -> gd.Fit:
    return gd.fit(table, "y", model="A*exp(-t/tau)+C", start=start)


WAITS = [
    first_minimize, first_formula_fit, first_formula_fit_with_no_start, compare_networks,
    tune_network,
]  # fmt: skip
CASES: dict[str, Callable[[], Race]] = (
    {f"network_{name}": functools.partial(in_plain_runs, name) for name in ANSWERS}
    | {f"network_{name}_x10_rows": functools.partial(with_more_rows, name) for name in ANSWERS}
    | {make.__name__: make for make in WAITS}
)
