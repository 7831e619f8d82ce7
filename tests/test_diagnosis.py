import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd
from gdlab.diagnosis import warmup
from gdlab.optimizers import ScaledLBFGS

SALES, PARABOLA = gd.problems.sales(), gd.problems.parabola()
AREA = np.arange(1000.0, 3001, 500)


def diagnose(problem, optimizer=None, **how):
    return gd.minimize(problem, optimizer, **how).diagnose()


def test_the_edge_is_named_and_the_fix_has_converged():
    diagnosis = diagnose(SALES, gd.SGD(1.01), steps=200)
    assert (diagnosis.cause, diagnosis.changes) == ("lr_too_high", {"lr": 0.5})
    assert "lr 1.01 is above this problem's edge, 0.986" in diagnosis.message
    assert f"At lr 0.5 it converges in {diagnosis.fix.steps} steps" in diagnosis.message
    np.testing.assert_allclose(diagnosis.fix.x, SALES.optimum)
    assert json.dumps([diagnosis.cause, diagnosis.changes]) == '["lr_too_high", {"lr": 0.5}]'


def test_each_run_of_a_sweep():
    runs = gd.sweep(gd.formula("x^2 / 2", x0=1), gd.SGD([1, 2, 2.5]))
    diagnoses = [runs[i].diagnose() for i in range(3)]
    assert [d.cause for d in diagnoses] == ["none", "lr_too_high", "lr_too_high"]
    assert diagnoses[0].fix is None
    assert [d.fix.status for d in diagnoses[1:]] == ["converged", "converged"]


def test_an_unscaled_column_is_blamed_and_scaling_is_the_fix():
    table = pd.DataFrame({"area": AREA, "price": 50 + 0.2 * AREA})
    diagnosis = gd.fit(table, "price", optimizer=gd.SGD(0.01), scale=False).run.diagnose()
    assert diagnosis.cause == "lr_too_high"
    assert "2.22e-07" in diagnosis.message and "area" in diagnosis.message
    assert diagnosis.changes["scale"] is True
    again = gd.fit(table, "price", optimizer=gd.SGD(diagnosis.changes["lr"]))
    np.testing.assert_allclose(again.coefficients, [50, 0.2])
    assert again.run.steps == diagnosis.fix.steps


def test_a_gradient_that_fell_by_1e14_is_ill_conditioning():
    diagnosis = diagnose(gd.formula("1e12 (a - 1)^2 + 1e-3 (b - 5)^2"), gd.SGD(5e-13))
    assert diagnosis.cause == "ill_conditioned"
    np.testing.assert_allclose(diagnosis.fix.x, [1, 5])


def test_a_norm_at_zero_is_never_the_rates_fault():
    diagnosis = diagnose(gd.Problem(lambda w: jnp.linalg.norm(w) ** 2, [0, 0]), gd.SGD(0.1))
    assert (diagnosis.cause, diagnosis.first, diagnosis.step) == ("bad_gradient", "gradient", 0)
    assert "square root" in diagnosis.message
    assert list(diagnosis.changes) == ["start"]


@pytest.mark.parametrize("optimizer", [None, gd.SGD(0.1)])
def test_separable_classes_need_a_penalty(optimizer):
    diagnosis = diagnose(gd.logistic([-2, -1, 1, 2], [0, 0, 1, 1]), optimizer)
    assert diagnosis.cause == "no_minimum"
    assert diagnosis.changes["l2"] > 0
    assert diagnosis.fix.status == "converged"


def test_one_separable_class_of_three_is_enough():
    X = np.column_stack([np.ones(9), [-5, -4, -3, 1, 2, 3, 1.5, 2.5, 4]])
    diagnosis = diagnose(gd.logistic(X, np.repeat([0, 1, 2], 3)), gd.SGD(0.1))
    assert (diagnosis.cause, diagnosis.fix.status) == ("no_minimum", "converged")


@pytest.mark.parametrize("optimizer", [None, gd.SGD(0.1)])
def test_a_category_that_holds_only_one_class_is_separable(optimizer):
    X = np.column_stack([[-2, -1, 1, 2, 1, -1], [0, 0, 0, 0, 1, 1]])
    diagnosis = diagnose(gd.logistic(X, [0, 1, 0, 1, 1, 1]), optimizer)
    assert (diagnosis.cause, diagnosis.fix.status) == ("no_minimum", "converged")


def test_the_chapters_own_row_order_meets_a_noise_floor():
    order = np.random.default_rng(0).integers(SALES.rows, size=4000)
    run = gd.minimize(SALES, gd.SGD(0.01), batches=order)
    diagnosis = run.diagnose()
    assert diagnosis.cause == "noise_floor"
    assert diagnosis.fix.loss < run.loss


def test_a_late_logarithm_of_a_rounded_probability_is_not_the_rates_fault():
    def loss(w, X, y):
        p = jax.nn.sigmoid(X * w)
        return -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log(1 - p))

    problem = gd.Problem(loss, 0.0, data=([-20.0, -1, 1, 20], [0, 0, 1, 1]))
    diagnosis = diagnose(problem, gd.Adam(0.05))
    assert diagnosis.cause == "precision" and diagnosis.step > 10
    assert "a logarithm of 0" in diagnosis.message


@pytest.mark.parametrize(
    ("text", "start", "lr", "cause", "is_fixed"),
    [
        ("x^2 - y^2", [1, 0], 0.1, "saddle", False),
        ("-x^4", 0, 0.1, "saddle", False),
        ("x^4", 0, 0.1, "none", False),
        ("-exp(-x^2)", 40, 0.1, "saddle", True),
        ("exp(-x) + y^2", 1, 0.1, "no_minimum", False),
        ("sqrt(x)", 1, 0.1, "no_minimum", False),
        ("x^3 - 3x", 3, 0.3, "lr_too_high", True),
        ("x^3 - 3x", -2, 0.01, "no_minimum", False),
        ("x - log(x)", 5, 10, "lr_too_high", True),
        ("x - log(x)", -1, 0.1, "unknown", True),
        ("(x - 2)^2", 1, 1e-20, "lr_too_low", True),
        ("(x - 2)^2", 1, 0.999, "lr_too_high", True),
        ("(x - 1e12)^2", 0, 1e-9, "lr_too_low", True),
    ],
)
def test_formulas(text, start, lr, cause, is_fixed):
    diagnosis = diagnose(gd.formula(text, x0=start), gd.SGD(lr))
    assert diagnosis.cause == cause
    assert (diagnosis.fix and diagnosis.fix.status) == ("converged" if is_fixed else None)


def test_a_run_that_only_lacks_steps_or_has_an_impossible_goal_is_fine():
    short = diagnose(SALES, gd.SGD(0.4), steps=3)
    assert (short.cause, list(short.changes)) == ("none", ["steps"])
    greedy = diagnose(PARABOLA, gd.SGD(0.1), target_loss=0)
    assert greedy.cause == "none" and "target_loss" in greedy.message


def test_a_wrong_custom_rule_and_a_loss_without_slope():
    @jax.custom_jvp
    def square(x):
        return x**2

    square.defjvp(lambda x, dx: (square(x[0]), -2 * x[0] * dx[0]))
    backwards = diagnose(gd.Problem(square, 1.0), gd.SGD(0.1))
    stepped = diagnose(gd.Problem(lambda x: jnp.round(x) ** 2, 3.2), gd.SGD(0.1))
    assert (backwards.cause, stepped.cause) == ("bad_gradient", "bad_gradient")


def test_an_optimizer_that_climbs_is_not_called_a_high_rate():
    class Uphill(gd.Optimizer):
        lr: float

        def update(self, x, gradient, state, step):
            return x + self.lr * gradient, state

    diagnosis = diagnose(PARABOLA, Uphill(0.1))
    assert diagnosis.cause == "bad_optimizer" and "check_optimizer" in diagnosis.message


def test_a_state_that_overflows_is_traced_to_its_step_and_leaf():
    # The gradient of `late` is 1e20 once `clock` passes 2.05, and its square is beyond float32.
    def loss(p):
        return (p["clock"] - 1000) ** 2 + jnp.where(p["clock"] > 2.05, 1e21, 0) * p["late"] ** 2

    start = {"clock": np.float32(0), "late": np.float32(0.5)}
    diagnosis = diagnose(gd.Problem(loss, start), gd.Adam(0.1), steps=100)
    assert (diagnosis.first, diagnosis.step, diagnosis.leaf) == ("optimizer state", 22, "late")


def test_warmup_and_clipping_are_offered_where_they_keep_a_good_rate():
    # A wall at the start, then a gentle bowl that a rate safe for the wall would never cross.
    def loss(x, key):
        return jnp.sum(jnp.cosh(x + 1e-4 * jax.random.normal(key)))

    walled = gd.Problem(loss, np.full(200, 9.0))
    diagnosis = diagnose(walled, gd.SGD(0.5), steps=200)
    assert diagnosis.cause == "lr_too_high"
    assert diagnosis.changes.keys() & {"clip", "warmup"} and "lr" not in diagnosis.changes
    assert diagnosis.fix.loss == pytest.approx(200)
    np.testing.assert_allclose([warmup(4)(step) for step in range(5)], [0.25, 0.5, 0.75, 1, 1])


def test_a_schedule_is_scaled_as_a_whole():
    optimizer = gd.SGD(optax.linear_schedule(8.0, 4.0, 1000))
    diagnosis = diagnose(SALES, optimizer)
    again = gd.minimize(SALES, optimizer.scaled(diagnosis.changes["lr_factor"]))
    assert (again.status, again.steps) == ("converged", diagnosis.fix.steps)


def test_a_long_run_costs_few_long_runs():
    run = gd.minimize(gd.problems.quadratic(1e12), gd.SGD(1e-12), steps=2_000_000)
    diagnosis = run.diagnose()
    assert (diagnosis.cause, diagnosis.fix.status) == ("ill_conditioned", "converged")
    assert diagnosis.trial_steps <= diagnosis.budget <= 6 * run.steps


def test_a_late_failure_of_a_costly_run_is_mended_within_the_budget(monkeypatch):
    monkeypatch.setattr("gdlab.diagnosis.trials.ALLOWANCE_STEPS", (500, 500))
    rising = gd.SGD(1.0, lr_scale=lambda step: step / 8000)
    run = gd.minimize(SALES, rising, batch_size=64, steps=10_000)
    diagnosis = run.diagnose()
    assert (run.status, diagnosis.cause) == ("diverged", "lr_too_high")
    assert diagnosis.fix.steps > run.steps > 5000
    assert diagnosis.trial_steps <= diagnosis.budget == 3 * run.steps + 500


# Failing runs with known causes. Each family keeps its shapes, so that it compiles once.


def squared_error(w, X, y):
    return jnp.mean((X @ w - y) ** 2)


def table(random, condition=3.0):
    """Rows whose Hessian has this condition number at a random scale, and its edge."""
    scale = 10 ** random.uniform(-3, 3)
    left, right = (np.linalg.qr(random.normal(size=(rows, 3)))[0] for rows in (64, 3))
    X = 8 * scale * (left * np.geomspace(1, condition**-0.5, 3)) @ right
    y = X @ (random.choice([-1, 1], 3) * random.uniform(2, 5, 3)) + scale * random.normal(size=64)
    return X, y, 1 / scale**2


def line(X, y, start=(0, 0, 0)):
    return gd.Problem(squared_error, np.array(start, float), data=(X, y))


def too_high(random):
    X, y, edge = table(random, 10 ** random.uniform(0, 2))
    factor = 1 + 10 ** random.uniform(-1.5, 2)
    kinds = [gd.SGD(factor * edge), gd.Momentum(1.9 * factor * edge)]
    return line(X, y), kinds[random.integers(2)], {}


def too_low(random):
    X, y, edge = table(random)
    factor = 10 ** random.uniform(-8, -4)
    return line(X, y), [gd.SGD(factor * edge), gd.Adam(factor)][random.integers(2)], {}


def ill_conditioned(random):
    X, y, edge = table(random, 10 ** random.uniform(3, 6))
    return line(X, y), gd.SGD(random.uniform(0.2, 0.9) * edge), {}


def noisy(random):
    X, y, edge = table(random)
    return line(X, y), gd.SGD(random.uniform(0.02, 0.2) * edge), {"batch_size": 4}


def on_a_ridge(random):
    sizes = random.uniform(0.5, 2, 3)
    problem = gd.Problem(
        lambda x: jnp.sum(sizes * jnp.array([(x[0] - 1) ** 2, x[1] ** 4 / 4, -(x[1] ** 2)])),
        [random.normal(), 0],
    )
    return problem, gd.SGD(random.uniform(0.05, 0.1)), {}


def separable(random):
    X = random.normal(size=(64, 3))
    return gd.logistic(X, X @ random.normal(size=3) > 0), gd.SGD(random.uniform(0.5, 3)), {}


def root_at_zero(random):
    centre = random.normal(size=3) + 2
    problem = gd.Problem(lambda w: jnp.sum((w - centre) ** 2) + jnp.linalg.norm(w), np.zeros(3))
    return problem, gd.SGD(random.uniform(0.01, 0.3)), {}


def spoilt_row(random):
    X, y, edge = table(random)
    X[random.integers(64), random.integers(3)] *= random.choice([np.nan, np.inf, 1e6, 1e9])
    return line(X, y), gd.SGD(0.05 * edge), {"batch_size": 4}


def overflowing(random):
    start = np.float32(random.uniform(90, 600))
    problem = gd.Problem(lambda x: jnp.log(1 + jnp.exp(x)) + (x - 1) ** 2, start)
    return problem, gd.SGD(random.uniform(0.05, 0.5)), {}


FAMILIES = {
    too_high: "lr_too_high",
    too_low: "lr_too_low",
    ill_conditioned: "ill_conditioned",
    noisy: "noise_floor",
    on_a_ridge: "saddle",
    separable: "no_minimum",
    root_at_zero: "bad_gradient",
    spoilt_row: "bad_data",
    overflowing: "precision",
}


def rerun(problem, optimizer, how, changes):
    """The run that a user gets by making the changes themselves."""
    changes, start = dict(changes), changes.get("start")
    if "l2" in changes:
        problem = gd.logistic(*problem.data, l2=changes["l2"])
    if "drop_rows" in changes:
        problem = line(*(np.delete(a, changes["drop_rows"], axis=0) for a in problem.data))
    if start is not None:
        problem = gd.Problem(problem.loss, start)
    settings = {name: changes[name] for name in ("lr", "beta") if name in changes}
    kinds = {None: optimizer.replace, "momentum": gd.Momentum, "lbfgs": ScaledLBFGS}
    how = how | {
        name: changes[name] for name in ("steps", "dtype", "batch_size") if name in changes
    }
    return gd.minimize(problem, kinds[changes.get("optimizer")](**settings), **how)


def test_generated_failures_get_their_cause_and_a_fix_that_works():
    random, wrong, cases = np.random.default_rng(0), [], 0
    for family, cause in FAMILIES.items():
        for _ in range(12):
            problem, optimizer, how = family(random)
            run = gd.minimize(problem, optimizer, **how)
            assert run.status != "converged"
            diagnosis, cases = run.diagnose(), cases + 1
            if diagnosis.cause != cause:
                wrong.append((cause, diagnosis.message))
            assert diagnosis.trial_steps <= diagnosis.budget
            if diagnosis.fix is None:
                assert diagnosis.cause != cause, diagnosis.message
                continue
            again = rerun(problem, optimizer, how, diagnosis.changes)
            assert (again.steps, again.loss) == (diagnosis.fix.steps, diagnosis.fix.loss)
            if how:
                assert again.status == "unfinished" and not again.loss >= run.loss
            else:
                assert again.status == "converged", diagnosis.message
    assert cases >= 100
    assert len(wrong) <= 0.05 * cases, wrong
