"""Faults planted one at a time in a small network on the digits, and runs that only look odd."""

import inspect
import itertools
import json
import pickle
import shlex

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import gdlab as gd
from gdlab.cli import app

cross_entropy = optax.softmax_cross_entropy_with_integer_labels
_X, _y = load_digits(return_X_y=True)
_order = np.random.default_rng(0).permutation(len(_y))[:1664]
X, Y = np.float32(_X[_order] / 16), np.int32(_y[_order])
HELD_OUT = 384


def layers(*sizes, times=1, bias=0):
    random, sizes = np.random.default_rng(0), sizes or (64, 32, 32, 10)
    return [
        {"w": np.float32(times * random.normal(size=(m, n)) * (2 / m) ** 0.5),
         "b": np.full(n, bias, "float32")}
        for m, n in itertools.pairwise(sizes)
    ]  # fmt: skip


def forward(params, X, activation=jax.nn.relu, last=lambda h: h):
    for layer in params[:-1]:
        X = activation(X @ layer["w"] + layer["b"])
    return last(X) @ params[-1]["w"] + params[-1]["b"]


def plain(params, X, y):
    return cross_entropy(forward(params, X), y).mean()


def problem(loss=plain, start=None, X=X, y=Y, validates=True):
    validation = (X[:HELD_OUT], y[:HELD_OUT]) if validates else None
    return gd.Problem(loss, start or layers(), (X[HELD_OUT:], y[HELD_OUT:]), validation)


def train(problem, optimizer=None, **how):
    how = {"steps": 600, "batch_size": 64} | how
    return gd.minimize(problem, optimizer or gd.AdamW(3e-3), **how)


def line(function, offset):
    return f"test_diagnosis_networks.py:{inspect.getsourcelines(function)[1] + offset}"


def test_an_all_clear_says_what_was_checked():
    diagnosis = train(problem()).diagnose()
    assert (diagnosis.cause, diagnosis.findings, diagnosis.fix) == ("none", [], None)
    assert {"nothing is squashed twice", "no overfitting"} < set(diagnosis.checked)
    assert "Checked: " in repr(diagnosis)
    assert gd.check(problem()).passed


def test_softmax_before_a_loss_that_takes_logits():
    def loss(params, X, y):
        probabilities = jax.nn.softmax(forward(params, X))
        return cross_entropy(probabilities, y).mean()

    diagnosis = train(problem(loss)).diagnose()
    (finding,) = diagnosis.findings
    assert (finding.cause, finding.where) == ("bad_loss", line(loss, 1))
    assert finding.where in finding.message == diagnosis.message
    assert (diagnosis.fix, diagnosis.changes) == (None, {})  # No rate stands in for the code.
    assert pickle.loads(pickle.dumps(diagnosis)).findings == [finding]


def test_a_column_less_a_row_even_where_the_run_converges():
    def loss(w, X, y):
        return jnp.mean((X @ w - y) ** 2)

    run = gd.minimize(gd.Problem(loss, np.zeros((3, 1)), (X[:200, 20:23], Y[:200])))
    (finding,) = run.diagnose().findings
    assert (run.status, finding.cause, finding.where) == ("converged", "bad_loss", line(loss, 1))
    assert "(61, 1) and (1, 61) broadcast to (61, 61)" in finding.message


def test_a_sum_for_a_mean_is_not_called_a_high_rate():
    summed = problem(lambda params, X, y: cross_entropy(forward(params, X), y).sum())
    diagnosis = train(summed, gd.SGD(0.1)).diagnose()
    assert [finding.cause for finding in diagnosis.findings] == ["bad_loss"]
    assert "a sum over rows" in diagnosis.message


def test_a_count_that_is_sometimes_zero():
    def loss(params, X, y):
        return jnp.sum(cross_entropy(forward(params, X), y) * (y == 9)) / jnp.sum(y == 9)

    run = train(problem(loss), batch_size=16)
    step = next(s for s in range(600) if 9 not in Y[HELD_OUT:][run.job.batch(s)])
    for result in (run.diagnose(), gd.check(problem(loss), batch_size=16)):
        assert (result.cause, result.findings[0].where) == ("bad_loss", line(loss, 1))
        assert f"batch of step {step} (rows {run.job.batch(step)[0]}," in result.message


def one_hot(params, X, y):
    return optax.softmax_cross_entropy(forward(params, X), jax.nn.one_hot(y, 10)).mean()


def binary(params, X, y):
    return optax.sigmoid_binary_cross_entropy(forward(params, X)[:, 0], y).mean()


def test_labels_from_1_to_10_lose_no_class():
    diagnosis = train(problem(y=Y + 1)).diagnose()
    assert (diagnosis.cause, diagnosis.changes) == ("bad_labels", {})
    assert "runs from 1 to 10" in diagnosis.message and "Subtract 1" in diagnosis.message


def with_logits(error):
    return lambda params, X, y: jnp.mean(error(forward(params, X), y))


ONE = layers(64, 32, 1)
BEFORE_TRAINING = {
    "labels through one_hot": (problem(one_hot, y=Y + 1), "bad_labels", "10 matches nothing"),
    "labels of -1 and 1": (problem(binary, ONE, y=Y % 2 * 2 - 1), "bad_labels", "from -1 to 1"),
    "a hinge on 0 and 1": (
        problem(with_logits(lambda z, y: jax.nn.relu(1 - z[:, 0] * y)), ONE, y=Y % 2),
        "bad_labels",
        "is 0 get no gradient",
    ),
    "softmax over the rows": (
        problem(with_logits(lambda z, y: -jax.nn.log_softmax(z, 0) * jax.nn.one_hot(y, 10))),
        "bad_loss",
        "axis 0 (the rows)",
    ),
    "a mean before the square": (
        problem(with_logits(lambda z, y: jnp.mean(z[:, 0] - y) ** 2), ONE),
        "bad_loss",
        "does not change when data[1] is shuffled",
    ),
    "targets out of reach": (
        problem(with_logits(lambda z, y: (jnp.tanh(z[:, 0]) - y) ** 2), ONE),
        "bad_loss",
        "cannot go above 1",
    ),
    "one row alone": (problem(with_logits(lambda z, y: cross_entropy(z, y)[0])), "bad_loss", "60"),
    "biases of -3": (problem(start=layers(bias=-3)), "no_gradient", "0/b, 0/w, 1/b and 1/w get no"),
    "ten sigmoid layers": (
        problem(
            lambda p, X, y: cross_entropy(forward(p, X, jax.nn.sigmoid), y).mean(),
            layers(64, *[32] * 10, 10),
        ),
        "no_gradient",
        "0/b, 0/w, 1/b",
    ),
    "an unused leaf": (
        problem(lambda p, X, y: plain(p["net"], X, y), {"net": layers(), "spare": np.float32(1)}),
        "no_gradient",
        "spare gets no gradient",
    ),
    "softmax over one output": (
        problem(with_logits(lambda z, y: (jax.nn.softmax(z)[:, 0] - y % 2) ** 2), ONE),
        "no_gradient",
        "over one output",
    ),
    "a wrong sign": (problem(lambda *given: -plain(*given)), "no_minimum", "Check its sign"),
    "equal weights": (
        problem(start=jax.tree.map(lambda leaf: 0 * leaf + 0.01, layers())),
        "saddle",
        "stay copies of one unit",
    ),
    "a start of zeros": (problem(start=layers(times=0)), "saddle", "0/w, 1/w and 2/w start at 0"),
}


@pytest.mark.parametrize("fault", BEFORE_TRAINING)
def test_faults_that_need_no_training(fault):
    faulty, cause, words = BEFORE_TRAINING[fault]
    check = gd.check(faulty)
    assert (check.cause, check.passed) == (cause, False)
    assert words in check.message


def test_stop_gradient_is_not_called_a_low_rate():
    def loss(params, X, y):
        return cross_entropy(forward(params, X, last=jax.lax.stop_gradient), y).mean()

    diagnosis = train(problem(loss)).diagnose()
    assert (diagnosis.cause, diagnosis.changes) == ("no_gradient", {})
    assert diagnosis.findings[0].where == "0/b, 0/w, 1/b and 1/w"


@pytest.mark.parametrize("validates", [True, False])
def test_labels_shuffled_apart_from_their_rows(validates):
    shuffled = problem(y=np.random.default_rng(1).permutation(Y), validates=validates)
    diagnosis = train(shuffled).diagnose()
    assert (diagnosis.cause, diagnosis.changes) == ("no_signal", {})


def test_inputs_from_0_to_255_are_divided_as_printed():
    diagnosis = train(problem(X=255 * X), gd.SGD(0.1)).diagnose()
    assert (diagnosis.cause, diagnosis.changes) == ("bad_scale", {"divide": {"data[0]": 255}})
    again = train(problem(X=255 * X / 255), gd.SGD(0.1))
    assert diagnosis.fix.validation_loss == again.validation_loss < 0.2


def test_a_start_30_times_too_large():
    diagnosis = train(problem(start=layers(times=30))).diagnose()
    assert (diagnosis.cause, list(diagnosis.changes["rescale"])) == (
        "bad_scale",
        ["0/w", "1/w", "2/w"],
    )
    assert diagnosis.fix.validation_loss < 0.2


def spiking(step):
    return jnp.where((step >= 300) & (step < 303), 50, 1)


@pytest.mark.parametrize(
    ("optimizer", "cause", "words"),
    [
        (optax.chain(optax.scale_by_adam(), optax.scale(3e-3)), "bad_optimizer", "go uphill"),
        (gd.AdamW(3e-3, lr_scale=lambda step: step < 30), "bad_optimizer", "stop at step 30 of"),
        (gd.AdamW(3e-3, weight_decay=10), "bad_optimizer", "With weight decay 0.1 the loss falls"),
        (gd.AdamW(3e-3, lr_scale=spiking), "lr_too_high", "spikes at step 300"),
    ],
)
def test_faults_of_the_optimizer(optimizer, cause, words):
    diagnosis = train(problem(), optimizer).diagnose()
    assert diagnosis.cause == cause and words in diagnosis.message


def test_overfitting_names_the_best_step():
    random = np.random.default_rng(1)
    noisy = np.where(random.random(len(Y)) < 0.3, random.permutation(Y), Y)
    run = train(problem(X=X[: HELD_OUT + 192], y=noisy[: HELD_OUT + 192]))
    diagnosis, curve = run.diagnose(), run.history.set_index("step")["validation_loss"]
    best = diagnosis.changes["steps"]
    assert (diagnosis.cause, diagnosis.findings[0].where) == ("overfitting", f"step {best}")
    assert diagnosis.fix.validation_loss < 1.01 * curve.min() < run.validation_loss


def test_updates_that_round_away_in_bfloat16():
    start = jax.tree.map(jnp.bfloat16, layers())
    diagnosis = train(problem(start=start), gd.SGD(0.01)).diagnose()
    assert (diagnosis.cause, diagnosis.changes) == ("precision", {"dtype": "float32"})


def contrastive(params, X, y):
    first, second = forward(params, X), forward(params, X + 0.1)
    return cross_entropy(first @ second.T, jnp.arange(len(X))).mean()


def standardised(params, X, y):
    def activation(h):
        return jax.nn.relu((h - h.mean(0)) / jnp.sqrt(h.var(0) + 1e-5))

    return cross_entropy(forward(params, X, activation), y).mean()


@pytest.mark.parametrize(
    "odd",
    [
        problem(contrastive),
        problem(standardised),
        problem(with_logits(lambda z, y: cross_entropy(jax.nn.log_softmax(z), y))),
        problem(one_hot, y=np.where(X[:, 20] > 0.5, Y, -100)),
        problem(start=[*layers()[:2], *layers(32, 10, times=0)]),
    ],
)
def test_odd_but_healthy_problems_pass(odd):
    assert gd.check(odd).findings == []


def test_a_fault_inside_a_scan_has_its_line():
    def loss(params, X, y):
        def cell(h, row):
            h = jnp.tanh(row @ params[0]["w"] + h @ params[1]["w"])
            return h, jnp.mean((h @ params[2]["w"] - y) ** 2)

        rows = X.reshape(-1, 8, 8).swapaxes(0, 1)
        return jax.lax.scan(cell, jnp.zeros((len(X), 8), X.dtype), rows)[1].mean()

    start = [{"w": layer["w"]} for layer in layers(8, 8, 8, 1)]
    (finding,) = gd.check(problem(loss, start)).findings
    assert (finding.cause, finding.where) == ("bad_loss", line(loss, 3))


def test_an_nnx_module_with_state_and_metrics():
    nnx = pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError, TypeError))

    def loss(model, X, y):
        logits = model(X)
        return cross_entropy(logits, y).mean(), {"accuracy": jnp.mean(logits.argmax(-1) == y)}

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.BatchNorm(64, rngs=rngs), nnx.Dropout(0.2, rngs=rngs), nnx.Linear(64, 10, rngs=rngs)
    )
    shuffled = problem(loss, model, y=np.random.default_rng(1).permutation(Y))
    assert train(shuffled, steps=200).diagnose().cause == "no_signal"


def test_a_checkpoint_is_checked_where_it_stands():
    assert gd.check(problem(), at=train(problem())).passed
    assert gd.check(problem(), at=layers(bias=-3)).cause == "no_gradient"


def test_seconds_end_a_diagnosis_and_never_clear_the_run():
    run = train(problem())
    diagnosis = run.diagnose(seconds=1e-9)
    assert (diagnosis.cause, diagnosis.trial_steps) == ("unknown", 0)
    assert "time ran out" in diagnosis.message
    with pytest.raises(gd.InputError, match="seconds must be a positive number"):
        run.diagnose(seconds=-1)


def test_the_work_does_not_grow_with_the_rows(monkeypatch):
    from gdlab.execute import job, score

    scored, original = [], score.losses

    def counting(objective, points, *states):
        scored.append(len(objective.rows[0]) * len(points))
        return original(objective, points, *states)

    monkeypatch.setattr(job, "SAMPLE_WORK", 0)
    monkeypatch.setattr(score, "losses", counting)
    work = []
    for copies in (10, 100):
        run = train(problem(X=np.tile(X, (copies, 1)), y=np.tile(Y, copies)), steps=100)
        scored.clear()
        diagnosis = run.diagnose()
        work.append((max(scored), diagnosis.budget))
        assert "on a fixed sample of 512 rows" in repr(diagnosis)
    assert work[0] == work[1]


def gdlab(capsys, line):
    status = app.run(shlex.split(line))
    return status, capsys.readouterr().out


def test_the_command_exits_with_1_on_a_finding(tmp_path, capsys):
    file = tmp_path / "model.py"
    file.write_text(
        "import numpy as np, gdlab as gd\n"
        "rows = np.random.default_rng(0).normal(size=(50, 3)), np.arange(50.0)\n"
        "def loss(w, X, y): return ((X @ w - y) ** 2).mean()\n"
        "problem, mended = (gd.Problem(loss, np.zeros(s), rows) for s in [(3, 1), 3])\n"
    )
    status, printed = gdlab(capsys, f"check {file}:problem --json")
    assert (status, json.loads(printed)["findings"][0]["where"]) == (1, "model.py:3")
    status, printed = gdlab(capsys, f"check {file}:mended --batch-size 10")
    assert status == 0 and "Checked: " in printed


def test_a_sweeps_fix_is_printed_as_it_was_run(capsys):
    def answer(line):
        return json.loads(gdlab(capsys, f"{line.removeprefix('gdlab ')} --json")[1])

    sweep = "sweep revenue --batch-size 1,4,12 --steps 3000 --lr"
    assert "diagnosis" not in answer(f"{sweep} 0.01")  # Its best run has all but arrived.
    advice = answer(f"{sweep} 0.0003")["diagnosis"]
    (row,) = answer(advice["command"])["table"]
    assert f"the loss falls to {row['loss']:.6g} in 3,000 steps" in advice["message"]


def test_a_run_that_has_all_but_arrived():
    diagnosis = gd.minimize(gd.problems.sales(), gd.SGD(0.1), steps=50).diagnose()
    assert diagnosis.cause == "none" and "all but arrived" in diagnosis.message


def test_a_fit_with_more_columns_than_rows_has_one_verdict():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2501))).add_prefix("c")
    fit = gd.fit(table, "c0")
    diagnosis = fit.diagnose()
    assert (fit.status, diagnosis.cause) == ("converged", "none")
    assert diagnosis.message.startswith("Converged")
