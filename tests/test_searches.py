"""Newton, Backtracking and LevenbergMarquardt, held to references that share no code with them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize
from scipy.optimize import rosen, rosen_der, rosen_hess

import gdlab as gd
from gdlab.optimizers.residuals import gauss_newton

T = np.linspace(0, 4, 12)
Y = 3 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.05, 12)


def residuals(p, t=T, y=Y):
    return p[0] * jnp.exp(-p[1] * t) - y


DECAY = gd.Problem(lambda p, t, y: jnp.mean(residuals(p, t, y) ** 2), [1, 3], data=(T, Y))


@pytest.mark.parametrize(
    "problem",
    [
        gd.problems.parabola(),
        gd.problems.quadratic(condition_number=1e6),
        gd.least_squares([[1, 2, 2], [1, 3, 3], [1, 5, 5], [1, 6, 6]], [1, 2, 2, 4]),
    ],
)
def test_newton_solves_a_quadratic_in_one_step(problem):
    run = gd.minimize(problem, gd.Newton(), steps=1)
    assert run.status == "converged"
    assert run.loss == pytest.approx(gd.minimize(problem).loss, abs=1e-12)


@pytest.mark.parametrize(("lr", "damping"), [(1, 0), (0.5, 3)])
def test_newton_takes_the_steps_of_scipys_hessian(lr, damping):
    run = gd.minimize(gd.problems.rosenbrock(3), gd.Newton(lr, damping), steps=6)
    x = run.flat_path[0]
    for point in run.flat_path[1:]:
        x = x - lr * np.linalg.solve(rosen_hess(x) + damping * np.eye(3), rosen_der(x))
        np.testing.assert_allclose(point, x, rtol=1e-9)


def test_newton_jumps_to_a_saddle_unless_it_is_damped():
    problem = gd.formula("x^2 - y^2 + y^4 / 2", [1, 0.1])
    plain, damped = gd.sweep(problem, gd.Newton(damping=[0, 3]))
    assert plain.status == "stalled" and plain.x == pytest.approx([0, 0])
    assert damped.status == "converged" and damped.x == pytest.approx([0, 1], abs=1e-9)
    assert plain.diagnose().changes == {"damping": 3}
    assert plain.walkthrough(1)["hessian y,y"][0] == pytest.approx(-1.94)


def test_backtracking_takes_the_steps_of_optaxs_search():
    run = gd.minimize(gd.problems.rosenbrock(), gd.Backtracking(2, 0.6, armijo=0.1), steps=25)
    search = optax.scale_by_backtracking_linesearch(
        60, slope_rtol=0.1, decrease_factor=0.6, increase_factor=1e30, max_learning_rate=2
    )
    theirs = gd.minimize(gd.problems.rosenbrock(), optax.chain(optax.sgd(1), search), steps=25)
    np.testing.assert_allclose(run.flat_path, theirs.flat_path, rtol=1e-6)
    assert (np.diff([rosen(x) for x in run.flat_path]) < 0).all()


def test_the_walkthrough_shows_each_trial():
    table = gd.minimize(gd.formula("3x^2", 1), gd.Backtracking()).walkthrough(1)
    assert list(table.step) == [0, 0, 0, 1] and table.columns[-1] == "update"
    assert list(table["trial rate"][:3]) == [1, 0.5, 0.25]
    assert list(table["trial loss"][:3]) == [75, 12, 0.75]
    assert list(table.trial[:3]) == ["too far", "too far", "accepted"]
    assert table["loss needed"][2] == pytest.approx(3 - 1e-4 * 0.25 * 36)
    assert table["update"].dropna().tolist() == [-1.5]


def test_backtracking_steps_back_from_where_the_loss_is_undefined():
    run = gd.minimize(gd.formula("x - ln(x) + 1000", 5), gd.Backtracking(100))
    assert run.status == "converged" and run.x == pytest.approx(1, rel=1e-12)


@pytest.mark.parametrize(
    ("loss", "weights"),
    [
        (lambda r: jnp.sum(r**2), 1),
        (lambda r: jnp.mean(jnp.square(r)) * 24, 2),
        (lambda r: r @ r / 2 + 5, 0.5),
        (lambda r: jnp.linalg.norm(r) ** 2, 1),
        (lambda r: jax.jit(lambda r: T @ (r * r))(r), T),
        (lambda r: optax.l2_loss(r[:5]).sum() + jnp.sum(abs(r[5:]) ** 2.0) / 2, 0.5),
    ],
)
def test_residuals_are_found_however_their_squares_are_summed(loss, weights):
    with jax.enable_x64(True):
        found = jax.jit(lambda p: gauss_newton(lambda p: loss(residuals(p)), p))(np.array([1, 3.0]))
    slopes = np.stack([np.exp(-3 * T), -T * np.exp(-3 * T)])
    np.testing.assert_allclose(found, 2 * (weights * slopes) @ slopes.T, rtol=1e-12)


def test_levenberg_marquardt_ends_where_minpack_does():
    run = gd.minimize(DECAY, gd.LevenbergMarquardt())
    theirs = optimize.least_squares(
        lambda p: p[0] * np.exp(-p[1] * T) - Y, [1, 3], method="lm", xtol=1e-15, ftol=1e-15
    )
    assert run.status == "converged" and run.steps < 25
    np.testing.assert_allclose(run.x, theirs.x, rtol=1e-7)
    assert (np.diff(run.history.loss) <= 1e-15).all()


def test_its_first_step_is_marquardts():
    run = gd.minimize(DECAY.starting_at([2, 1]), gd.LevenbergMarquardt(0.5), steps=1)
    slopes = np.stack([np.exp(-T), -2 * T * np.exp(-T)])
    gram, pull = slopes @ slopes.T, slopes @ (2 * np.exp(-T) - Y)
    step = np.linalg.solve(gram + 0.5 * np.diag(np.diag(gram)), pull)
    np.testing.assert_allclose(run.x, [2, 1] - step, rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gd.minimize(gd.formula("x^4", 1), gd.LevenbergMarquardt()), "needs residuals"),
        (lambda: gd.minimize(gd.Problem(jnp.sum, np.ones(6000)), gd.Newton()), "at most 5,000"),
        (lambda: gd.Newton(damping=-1), "damping"),
        (lambda: gd.Backtracking(shrink=1), "shrink"),
        (lambda: gd.Backtracking(shrink=0), "shrink"),
    ],
)
def test_what_they_cannot_do_is_refused(make, message):
    with pytest.raises(gd.InputError, match=message):
        make()


def test_they_are_swept_tuned_and_raced():
    rules = [gd.Newton(), gd.Backtracking, gd.LevenbergMarquardt()]
    problem = DECAY.starting_at([2.5, 0.8])
    race = gd.compare(problem, rules, steps=12)
    assert len(race.table) == 3 and "Backtracking" not in race.summary().headline.split()[0]
    swept = gd.sweep(problem, gd.LevenbergMarquardt([1e-3, 1e3]), starts=[[1, 3], [2, 1]])
    assert (swept.table.status == "converged").all()
    assert swept[0].steps == gd.minimize(DECAY, gd.LevenbergMarquardt()).steps


def test_it_is_the_default_for_a_formula():
    fit = gd.fit({"t": T, "y": Y}, "y", model="a * exp(-b * t)", start={"a": 1, "b": 3})
    assert isinstance(fit.optimizer, gd.LevenbergMarquardt) and fit.status == "converged"
    assert fit.steps < gd.minimize(DECAY).steps
