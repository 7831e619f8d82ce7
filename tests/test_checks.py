import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd

REVENUE = gd.problems.revenue()


def line_gradient(w, X, y):
    return -2 * X.T @ (y - X @ w) / len(y)


def test_right_gradients_pass_in_every_form():
    parabola = gd.problems.parabola()
    by_name = gd.formula("a^2 + a b", x0={"a": 1, "b": 0})
    assert gd.check_gradient(REVENUE, line_gradient).ok
    assert gd.check_gradient(REVENUE, lambda w: tuple(line_gradient(w, *REVENUE.data))).ok
    assert gd.check_gradient(parabola, lambda x: 2 * x - 4).ok
    assert gd.check_gradient(parabola, lambda x: 2 * x - 4, at=2.0).ok
    assert gd.check_gradient(by_name, lambda p: {"b": p["a"], "a": 2 * p["a"] + p["b"]}).ok


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (-1, "sign is wrong"),
        (0.5, "2 is missing"),
        (2, "2 is extra"),
        (12, "sums over the N = 12"),
        (1 / 12, "divides by N = 12"),
        (-6, "sign is wrong, and a factor of 2 is missing, and it sums"),
        (3.7, "3.7 times"),
        (0, "always 0"),
    ],
)
def test_a_constant_factor_is_recognised(factor, words):
    check = gd.check_gradient(REVENUE, lambda w, X, y: factor * line_gradient(w, X, y))
    assert not check.ok
    assert check.factor == pytest.approx(factor)
    assert words in repr(check)


def test_only_the_wrong_component_is_named_whatever_its_scale():
    problem = gd.formula("1e12 (a - 1)^2 + 1e-6 (b - 5)^2")
    check = gd.check_gradient(problem, lambda p: [2e12 * (p[0] - 1), 2e-6 * (p[1] - 4)])
    assert (check.components, check.factor) == (["b"], None)


def test_swapped_components():
    check = gd.check_gradient(REVENUE, lambda w, X, y: line_gradient(w, X, y)[::-1])
    assert "swapped" in check.message


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_a_missing_penalty_is_found_though_it_vanishes_at_the_start(scale):
    random = np.random.default_rng(0)
    X, y = scale * random.normal(size=(40, 3)), random.integers(2, size=40)
    problem, l2 = gd.logistic(X, y, l2=0.01 * scale), 0.01 * scale

    def bare(w):
        return X.T @ (1 / (1 + np.exp(-X @ w)) - y) / 40

    assert not gd.check_gradient(problem, bare).ok
    assert gd.check_gradient(problem, lambda w: bare(w) + l2 * w).ok


def test_kinks_domains_and_float32_raise_no_false_alarm():
    assert gd.check_gradient(gd.formula("abs(x)"), np.sign).ok
    assert gd.check_gradient(gd.formula("x - log(x)", x0=0.1), lambda x: 1 - 1 / x).ok
    narrow = gd.Problem(lambda x: jnp.sum(jnp.tanh(x) ** 2), np.ones(50, np.float32))
    assert gd.check_gradient(narrow, lambda x: 2 * np.tanh(x) / np.cosh(x) ** 2).ok


def test_a_gradient_that_edits_its_arguments_harms_nothing():
    def editing(w, X, y):
        y -= X @ w
        return -2 * X.T @ y / len(y)

    assert gd.check_gradient(REVENUE, editing).ok


@pytest.mark.parametrize(
    ("gradient", "words"),
    [(lambda w: w[:1], "1 number, but"), (lambda w: None, "0 numbers"), (lambda w: w[5], "Index")],
)
def test_unusable_gradients_are_refused(gradient, words):
    with pytest.raises(gd.InputError, match=words):
        gd.check_gradient(REVENUE, gradient)


class MyAdam(gd.Optimizer):
    lr: float
    mistake: str = ""

    def init(self, x):
        return np.zeros_like(x), np.zeros_like(x)

    def update(self, x, gradient, state, step):
        if self.mistake == "coupled decay":
            gradient = gradient + 0.01 * x
        m = 0.9 * state[0] + 0.1 * gradient
        v = 0.999 * state[1] + 0.001 * gradient**2
        t = {"no correction": np.inf, "from zero": step}.get(self.mistake, step + 1)
        m_hat, v_hat = m / (1 - 0.9**t), v / (1 - 0.999**t)
        root = np.sqrt(v_hat + 1e-8) if self.mistake == "eps inside" else np.sqrt(v_hat) + 1e-8
        x -= self.lr * m_hat / root * (-1 if self.mistake == "sign" else 1)
        return x, state if self.mistake == "forgets" else (m, v)


@pytest.mark.parametrize(
    "reference", [gd.Adam(0.1), optax.adam(0.1), gd.from_optax(optax.adam, learning_rate=0.1)]
)
def test_a_right_numpy_adam_passes(reference):
    check = gd.check_optimizer(MyAdam(0.1), reference)
    assert (check.ok, check.step) == (True, None)


@pytest.mark.parametrize(
    ("mistake", "step", "words"),
    [
        ("no correction", 0, "bias correction is missing"),
        ("from zero", 0, "step + 1"),
        ("eps inside", 0, "look at eps"),
        ("sign", 0, "sign is wrong"),
        ("forgets", 1, "state"),
        ("coupled decay", 0, "weight decay"),
    ],
)
def test_each_slip_in_adam_is_placed_and_named(mistake, step, words):
    check = gd.check_optimizer(MyAdam(0.1, mistake), gd.Adam(0.1))
    assert (check.ok, check.step) == (False, step)
    assert words in repr(check)


def test_a_rate_inside_the_buffer_shows_when_the_rate_changes():
    class Inside(gd.Optimizer):
        lr: float

        def init(self, x):
            return jnp.zeros_like(x)

        def update(self, x, gradient, velocity, step):
            velocity = 0.9 * velocity + self.lr * gradient
            return x.at[:].add(-velocity), velocity

    schedule = optax.piecewise_constant_schedule(0.1, {5: 0.1})
    assert gd.check_optimizer(Inside(0.1), gd.Momentum(0.1)).ok
    assert gd.check_optimizer(Inside(schedule), gd.Momentum(schedule)).step == 5


def test_other_settings_and_bad_input_are_named():
    assert "lr is 0.1 and 0.2" in gd.check_optimizer(MyAdam(0.1), gd.Adam(0.2)).message
    assert "Nesterov" in gd.check_optimizer(gd.Momentum(1), optax.sgd(1, 0.9, True)).message
    with pytest.raises(gd.InputError, match="one value"):
        gd.check_optimizer(MyAdam([0.1, 0.2]), gd.Adam(0.1))
    with pytest.raises(gd.InputError, match="settings"):
        gd.check_optimizer(MyAdam, gd.Adam(0.1))
