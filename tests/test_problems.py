import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gdlab as gd
from gdlab.core.arrays import precision
from gdlab.problems.builtin import BUILT_IN


@pytest.fixture(autouse=True)
def float64():
    with precision(np.float64):
        yield


def loss_of(problem):
    return lambda x: float(problem.evaluate(jnp.asarray(x, float), problem.data))


def start_of(problem, seed=0):
    return problem.flat_starts([seed])[0]


def gradient(problem, x):
    return np.asarray(jax.jit(jax.grad(problem.evaluate))(np.asarray(x, float), problem.data))


def hessian(problem, x):
    return np.asarray(jax.jit(jax.hessian(problem.evaluate))(np.asarray(x, float), problem.data))


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return random.normal(size=(40, 3)) * [1, 10, 0.1], random.normal(size=40)


def test_integers_become_floats():
    problem = gd.Problem(lambda w: jnp.sum(w**2), x0=[3, 4])
    assert gradient(problem, start_of(problem)).tolist() == [6, 8]


def test_leaves_that_are_not_floats_stay_fixed():
    x0 = {"w": np.array([1.0, 2.0]), "power": np.array(3), "f": jnp.sum}
    problem = gd.Problem(lambda p: p["f"](p["w"] ** p["power"]), x0)
    assert gradient(problem, start_of(problem)).tolist() == [3, 12]
    assert problem.label(1) == "w[1]"


def test_seeds_vary_a_random_start():
    problem = gd.Problem(jnp.sum, lambda key: jax.random.normal(key, (2,)))
    few, many = problem.flat_starts(range(3)), problem.flat_starts(range(40))
    assert len(np.unique(many)) == 80
    np.testing.assert_allclose(few, many[:3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gd.Problem("x^2", 0.0), "gd.formula"),
        (lambda: gd.Problem(jnp.sum, "far"), "no numbers"),
        (lambda: gd.Problem(jnp.sum, 0.0, data=(np.ones(3), np.ones(4))), "3 and 4 rows"),
        (lambda: gd.Problem(jnp.sum, 0.0, data=(np.ones(0),)), "no rows"),
        (lambda: gd.Problem(jnp.sum, 0.0, np.ones((3, 2)), np.ones((3, 1))), "same columns"),
        (lambda: loss_of(gd.Problem(lambda x: x, [1, 2]))([1, 2]), r"scalar.*shape \(2,\)"),
        (lambda: loss_of(gd.Problem(lambda x: None, 1))([1]), "not NoneType"),
        (lambda: gradient(gd.Problem(lambda x: x if x > 0 else -x, 1), [1]), "jnp.where"),
        (lambda: gradient(gd.Problem(lambda x: np.exp(x), 1), [1]), "jax.numpy"),
        (lambda: gd.least_squares([1, 2, 3], [1, 2]), "unequal lengths"),
        (lambda: gd.least_squares([1, np.nan], [1, 2]), "X .* row 1"),
        (lambda: gd.least_squares(["a", "b"], [1, 2]), "numbers only"),
        (lambda: gd.least_squares([1, 2], np.ones((2, 2))), "one column"),
        (lambda: gd.least_squares(np.ones((2, 0)), [1, 2]), "no numbers"),
        (lambda: gd.logistic([1, 2], [0.5, 1]), "fractions"),
        (lambda: gd.logistic([1, 2], ["a", "a"]), "two classes"),
        (lambda: gd.logistic([1, 2], ["a", None]), "missing"),
        (lambda: gd.logistic([1, 2], [0, 1], l2=-1), "l2"),
        (lambda: gd.mlp([1, 2], [0.5, 1], hidden=(0,)), "hidden"),
        (lambda: gd.mlp([1, 2], [0.5, 1], hidden=(10**5, 10**5)), "over 100,000,000"),
        (lambda: gd.problems.rosenbrock(1), "dimension"),
        (lambda: gd.problems.quadratic(0.5), "condition number"),
    ],
)
def test_bad_input_names_the_cause(make, message):
    with pytest.raises(gd.InputError, match=message):
        make()


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"saddle"}))
def test_known_optimum_is_a_minimum(name):
    problem = BUILT_IN[name]()
    optimum = problem.layout.flatten(problem.optimum)
    np.testing.assert_allclose(gradient(problem, optimum), 0, atol=1e-9)
    assert np.linalg.eigvalsh(hessian(problem, optimum)).min() > 0
    assert loss_of(problem)(optimum) < loss_of(problem)(start_of(problem))


def test_built_in_figures():
    assert start_of(gd.problems.rosenbrock()).tolist() == [-1.2, 1]
    assert gd.problems.saddle().optimum is None
    assert gd.problems.revenue().optimum == pytest.approx([50.227273, 10.388112])
    assert gd.problems.revenue().curvature_range == pytest.approx((0.433729, 109.899604), abs=1e-6)
    sales = gd.problems.sales()
    assert (sales.rows, "synthetic" in sales.name) == (2238, True)
    assert sales.optimum == pytest.approx([803.3863, 2.679, -16.8305], abs=1e-4)
    bowl = gd.problems.quadratic(condition_number=1e4, dimension=5)
    assert np.linalg.cond(hessian(bowl, np.zeros(5))) == pytest.approx(1e4)


def test_a_column_of_targets_does_not_broadcast():
    problem = gd.least_squares([[1, 1], [1, 2], [1, 3]], [[2], [4], [6]])
    assert problem.optimum == pytest.approx([0, 2], abs=1e-12)
    assert loss_of(problem)([0, 2]) == 0


@pytest.mark.parametrize("l2", [0, 0.3])
def test_least_squares_agrees_with_its_loss(rows, l2):
    problem = gd.least_squares(*rows, l2=l2)
    loss, w = loss_of(problem), np.array([0.5, -1, 2])
    assert loss(w) == pytest.approx(np.mean((rows[1] - rows[0] @ w) ** 2) + l2 / 2 * w @ w)
    assert problem.evaluate(w, problem.reduced) == pytest.approx(loss(w), rel=1e-13)
    np.testing.assert_allclose(gradient(problem, problem.optimum), 0, atol=1e-12)
    assert problem.excess(w) == pytest.approx(loss(w) - loss(problem.optimum))
    assert problem.curvature_range == pytest.approx(np.linalg.eigvalsh(hessian(problem, w))[::2])


def test_a_long_table_is_reduced_in_blocks():
    X, y = np.split(np.random.default_rng(1).normal(size=(50_000, 3)), [2], axis=1)
    assert gd.least_squares(X, y).optimum == pytest.approx(np.linalg.lstsq(X, y[:, 0])[0])


def test_a_replaced_model_forgets_what_it_had_solved(rows):
    plain = gd.least_squares(*rows)
    before = plain.optimum
    assert plain.replace(l2=2).optimum == pytest.approx(gd.least_squares(*rows, l2=2).optimum)
    assert plain.optimum is before


def test_later_edits_do_not_reach_a_model(rows):
    problem = gd.least_squares(*rows)
    before = loss_of(problem)([1, 1, 1])
    rows[0][:] = 0
    assert loss_of(problem)([1, 1, 1]) == before


def test_collinear_columns_are_named(rows):
    frame = pd.DataFrame(rows[0], columns=["a", "b", "c"]).assign(d=lambda f: f.a - 0.1 * f.c)
    problem = gd.least_squares(frame, rows[1])
    assert (problem.rank, problem.collinear) == (3, ["a", "c", "d"])


def test_logistic_derivatives_at_zero():
    problem = gd.logistic([[1.0]], [1])
    assert (gradient(problem, [0]).item(), hessian(problem, [0]).item()) == (-0.5, 0.25)


@pytest.mark.parametrize("logit", [40, 1000])
def test_logistic_loss_far_from_zero(logit):
    problem = gd.logistic([[1.0]], [0])
    assert (loss_of(problem)([logit]), gradient(problem, [logit]).item()) == (logit, 1)


def test_three_classes_take_a_column_of_weights_each(rows):
    labels = np.resize(["b", "c", "a"], 40)
    problem, W = gd.logistic(rows[0], labels, l2=0.2), np.arange(9.0).reshape(3, 3) / 9
    odds = np.exp(rows[0] @ W)
    chances = odds[np.arange(40), np.resize([1, 2, 0], 40)] / odds.sum(axis=1)
    assert problem.classes == ["a", "b", "c"]
    assert loss_of(problem)(W.ravel()) == pytest.approx(
        -np.log(chances).mean() + 0.1 * np.sum(W**2)
    )


def test_network_loss_spares_the_biases(rows):
    problem = gd.mlp(*rows, hidden=(4,), l2=0.5)
    x = start_of(problem) + 0.1
    first, last = problem.layout.unflatten(x)
    values = np.tanh(rows[0] @ first["weights"] + first["bias"]) @ last["weights"] + last["bias"]
    penalty = (np.sum(first["weights"] ** 2) + np.sum(last["weights"] ** 2)) / 4
    assert loss_of(problem)(x) == pytest.approx(np.mean((values[:, 0] - rows[1]) ** 2) + penalty)
    assert (start_of(problem, seed=1) != start_of(problem)).any()


@pytest.mark.parametrize(
    ("y", "classes"),
    [(["n", "y"], ["n", "y"]), ([0, 1, 2], [0, 1, 2]), ([10, 25, 70], None), ([0.0, 1.5], None)],
)
def test_network_tells_classes_from_amounts(rows, y, classes):
    assert gd.mlp(rows[0], np.resize(y, 40)).classes == classes
