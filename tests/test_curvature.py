# ruff: noqa: E501  (a case a line)
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gdlab as gd
from gdlab import curvature
from gdlab.core.objective import Objective
from gdlab.curvature import Shape

ACCEPT = np.finfo(float).eps ** 0.5
TIMES = np.linspace(70, 800, 14)


def objective(loss, x0, dtype=np.float64):
    problem = loss if isinstance(loss, gd.Problem) else gd.Problem(loss, np.array(x0, dtype))
    return Objective.of(problem.frozen(dtype), problem.data)


def shape_at(loss, x, x0, accept=ACCEPT):
    x, x0 = np.array([x], float), np.array([x0], float)
    verdicts = curvature.verify(objective(loss, x0[0]), x, x0, accept)
    assert (verdicts.error[0] <= accept) == (verdicts.shape[0] == Shape.MINIMUM)
    return Shape(verdicts.shape[0])


def growth(p):
    return jnp.mean(
        (240 * (1 - np.exp(-5.5e-4 * TIMES)) - p[0] * (1 - jnp.exp(-p[1] * TIMES))) ** 2
    )


POINTS = {
    "quartic and bowl": (lambda x: x[0] ** 4 + (x[1] - 1) ** 2, [1e-13, 1], [1, 0], "MINIMUM"),
    "sphere of minima": (lambda x: (x @ x - 9) ** 2 + 1e9, [1, 2, 2], [2, 4, 4], "MINIMUM"),
    "crossing valleys": (lambda x: (x[0] * x[1]) ** 2, [1e-17, 1], [0.5, 1.2], "MINIMUM"),
    "lasso": (lambda x: abs(x[0]) + (x[1] - 1) ** 2, [1e-17, 1], [1, 0], "MINIMUM"),
    "crease": (lambda x: 99 * abs(x[0] - x[1]) + abs(x[0] - 50), [1, 1], [0, 0], "SLOPE"),
    "distant start": (lambda x: (x - 1) ** 2, [5], [1e9], "SLOPE"),
    "one parameter hides a slope": (growth, [-1.76e-17, -0.3994], [1, -0.4], "SLOPE"),
    "inflection": (lambda x: x**3, [1e-15], [1], "SADDLE"),
    "way down a curve": (lambda x: (x[1] - x[0] ** 2) ** 2 - x[0] ** 4 / 2, [0, 0], [0, 1], "SADDLE"),
    "narrow way down": (lambda x: sum(x**4) - 2.01 * (x[0] * x[1]) ** 2, [0, 0], [0, 0], "SADDLE"),
    "underflow": (lambda x: (x[0] - 1) ** 2 + jnp.exp(-x[1]), [1, 800], [0, 0], "PLATEAU"),
    "many saturated": (lambda x: jnp.exp(-x).sum(), [800] * 20, [0] * 20, "PLATEAU"),
    "partly separable": (gd.logistic([[1, 0], [1, 1], [1, 1], [1, 2]], [0, 0, 1, 1]), [-50, 50], [0, 0], "PLATEAU"),
    "no gradient": (lambda x: jnp.linalg.norm(x) ** 2, [0, 0], [0, 0], "UNKNOWN"),
    "large bowl": (gd.problems.rosenbrock(500), [1 + 1e-15] * 500, [0] * 500, "MINIMUM"),
    "large slope": (gd.problems.rosenbrock(500), [1.0001] * 500, [0] * 500, "SLOPE"),
    "large saddle": (lambda x: x[1:] @ x[1:] - x[0] ** 2, [0] * 500, [1] * 500, "SADDLE"),
    "large and flat": (lambda x: x[1:] @ x[1:] - x[0] ** 4, [0] * 500, [1] * 500, "UNKNOWN"),
}  # fmt: skip


@pytest.mark.parametrize("name", POINTS)
def test_shape_of_a_point(name):
    *case, expected = POINTS[name]
    assert shape_at(*case).name == expected


def test_a_loose_tolerance_finds_no_minimum_where_there_is_none():
    assert shape_at(lambda x: jnp.exp(-x), [200], [0], accept=0.05) == Shape.PLATEAU


FIRST_AXIS = {
    "bowl": (lambda u: jnp.exp(u) - u, True),
    "quartic": (lambda u: u**4, True),
    "valley": (lambda u: 0 * u, True),
    "negative quartic": (lambda u: -(u**4), False),
    "cubic lost in rounding": (lambda u: u - jnp.sin(u), False),
    "ridge": (lambda u: -abs(u), False),
}


@pytest.mark.parametrize("name", FIRST_AXIS)
@pytest.mark.parametrize(("dtype", "decades"), [(np.float64, 8), (np.float32, 3)])
def test_verdicts_survive_rotating_scaling_and_shifting(name, dtype, decades):
    profile, is_minimum = FIRST_AXIS[name]
    random, accept = np.random.default_rng(0), np.finfo(dtype).eps ** 0.5
    for _ in range(8):
        scales, height = np.split(10 ** random.uniform(-decades, decades, 4), [3])
        shift = height * 10 ** random.uniform(-3, decades + 1)
        turn, centre = np.linalg.qr(random.normal(size=(3, 3)))[0], random.normal(size=3)

        def loss(x, scales=scales, height=height, shift=shift, turn=turn, centre=centre):
            u = (x / scales - centre) @ turn
            return height * (profile(u[0]) + u[1:] @ u[1:]) + shift

        offsets = np.outer([0, 0.01 * accept, 100 * accept], random.uniform(0.5, 1, 3))
        x, x0 = (centre * (1 + offsets) * scales).astype(dtype), (centre + 1) * scales
        errors = curvature.verify(objective(loss, x0, dtype), x, x0, accept).error
        assert list(errors <= accept) == [is_minimum, is_minimum, False]


@pytest.mark.parametrize("quadratic", [True, False])
def test_many_points_get_their_own_distances(quadratic):
    problem, distances = gd.problems.sales(), np.geomspace(1e-11, 1e-3, 5000)
    x = problem.optimum * (1 + distances[:, None])
    reduced = Objective.of(problem.frozen(), problem.compact(1000))
    errors = curvature.verify(reduced, x, np.zeros(3), ACCEPT, quadratic).error
    np.testing.assert_allclose(errors, distances, rtol=0.1)


def test_hessian_of_a_loss_with_its_own_reverse_rule():
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (x**3, x), lambda x, pull: (3 * x**2 * pull,))
    found = curvature.hessian(objective(lambda x: cube(x).sum(), [1, 2]), np.array([1.0, 2]))
    np.testing.assert_allclose(found, np.diag([6, 12]))


def test_small_eigenvalues_survive_unequal_scales():
    scales, core = np.array([1e-8, 1e8, 1]), np.eye(3) + 0.5
    loss = objective(lambda x: (x * scales) @ core @ (x * scales) / 2, np.ones(3))
    values = curvature.spectrum(loss, np.ones(3)).values
    assert values.prod() == pytest.approx(np.linalg.det(core))


def test_sharpness_is_the_top_eigenvalue_at_each_point():
    points = np.random.default_rng(0).normal(size=(3, 40))
    loss = objective(gd.problems.rosenbrock(40), None)
    tops = [np.linalg.eigvalsh(curvature.hessian(loss, x))[-1] for x in points]
    np.testing.assert_allclose(curvature.sharpness(loss, points), tops, rtol=1e-4)
