"""Files that earlier releases wrote. Add to them for a new format, and never write one again."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdlab as gd

KEPT = Path(__file__).parent / "fixtures" / "saved" / "format-1"
# What each result printed and predicted before it was saved.
BEFORE = json.loads((KEPT / "before.json").read_text(encoding="utf-8"))
NEW_ROWS = {"size": [1.5, 2, None, 0.5], "town": ["Bonn", "lyon", "Bonn", "Oslo"]}


def problem():
    def loss(params, X, y, model_state, train):
        mean = X.mean(axis=0) if train else model_state
        misses = jnp.tanh((X - mean) @ params["w"]) + params["b"] - y
        state = 0.9 * model_state + 0.1 * mean
        return jnp.mean(misses**2), {"miss": jnp.abs(misses).mean(), "model_state": state}

    X = np.sin(np.arange(120.0) ** 2).reshape(60, 2)
    y, x0 = X @ [0.5, -1] + 0.3, {"w": np.array([0.1, 0.2]), "b": 0.0}
    return gd.Problem(loss, x0, (X[:50], y[:50]), (X[50:], y[50:]), model_state=np.zeros(2))


@pytest.mark.parametrize("name", BEFORE)
def test_it_opens_and_says_what_it_said(name):
    result, before = gd.load(KEPT / f"{name}.gdlab"), BEFORE[name]
    assert isinstance(result, getattr(gd, before["class"]))
    assert repr(result).split() == before["text"].split()
    assert result.kinds
    if "predictions" in before:
        table = result.prediction_table(NEW_ROWS).select_dtypes(float)
        assert_allclose(table, np.array(before["predictions"], float), rtol=1e-12)


@pytest.mark.parametrize("name", ["run", "run-optax", "run-schedules"])
def test_a_run_resumes_as_it_would_have(name):
    run = gd.load(KEPT / f"{name}.gdlab", problem()).resume(70)
    assert run.steps == 140
    assert_allclose([*run.x["w"], *run.model_state], BEFORE[name]["after_140"], rtol=1e-8)


def test_the_runs_inside_the_others_can_be_taken_further():
    runs, tuning, race = (
        gd.load(KEPT / f"{name}.gdlab", problem()) for name in ("sweep", "tuning", "comparison")
    )
    assert {type(runs), type(race.sweeps["Adam"])} == {gd.Sweep}
    assert tuning.best.resume(3).steps == tuning.best.steps + 3
