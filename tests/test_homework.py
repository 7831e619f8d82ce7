"""Gradients and optimizers as they are written in courses."""

import functools
import json
import math
import sys

import numpy as np
import optax
import pytest

import gdlab as gd
from gdlab import cli

REVENUE, SALES = gd.problems.revenue(), gd.problems.sales()


def by_columns(x, y, b, m):
    return -2 * np.mean(y - (b + m * x)), -2 * np.mean(x * (y - (b + m * x)))


def with_bias(X, y, w, b):
    error = X @ w + b - y
    return {"db": 2 * error.mean(), "dw": 2 * X.T @ error / len(y)}


GRADIENTS = [
    ("x^2 + 3x*y", lambda x, y: (2 * x + 3 * y, 3 * x)),
    ("x^2 + 3x*y", lambda y, x: np.array([3 * x, 2 * x + 3 * y])),
    (gd.formula("a^2 + a b", x0={"a": 1, "b": 0}), lambda u, v: [2 * u + v, u]),
    (REVENUE, lambda X, y, w: 2 * X.T @ (X @ w - y) / len(y)),
    (REVENUE, lambda y, tx, w, penalty=0: 2 * tx.T @ (tx @ w - y) / len(y) + penalty),
    (REVENUE, lambda x, A, b: 2 * A.T @ (A @ x - b) / len(b)),
    (gd.formula("4x - x^2", x0=0, maximize=True), lambda x: 4 - 2 * x),
    (REVENUE, by_columns),
    (REVENUE, lambda m, b, xs, ys: by_columns(xs, ys, b, m)[::-1]),
    (REVENUE, lambda x, y, w, bias: by_columns(x, y, bias, w)[::-1]),
    (REVENUE, lambda theta, x, y: by_columns(x, y, *theta)),
    (REVENUE, lambda b, m: by_columns(REVENUE.data[0][:, 1], REVENUE.data[1], b, m)),
    (REVENUE, with_bias),
    (SALES, with_bias),
    (
        gd.Problem(lambda p: (p["w"] ** 2).sum() * p["b"], {"w": np.ones((2, 3)), "b": 1.0}),
        lambda w, b: (2 * w * b, (w**2).sum()),
    ),
    (lambda x, y: np.exp(x) * math.sin(y), lambda x, y: np.exp(x) * np.sin([y, y + np.pi / 2])),
    (lambda x: x - math.log(x), lambda x: 1 - 1 / x),
    (lambda p: p[0] * np.tanh(p[2]), lambda p: [np.tanh(p[2]), 0, p[0] / np.cosh(p[2]) ** 2]),
    (lambda x, y, b, m: np.mean(np.square(y - b - m * x)), by_columns),
    (
        lambda X, y, w: np.mean(np.logaddexp(0, X @ w) - y * (X @ w)),
        lambda X, y, w: X.T @ (1 / (1 + np.exp(-X @ w)) - y) / len(y),
    ),
]  # fmt: skip


@pytest.mark.parametrize(("loss", "gradient"), GRADIENTS)
def test_a_gradient_is_judged_in_any_usual_signature(loss, gradient):
    assert gd.check_gradient(loss, gradient).ok

    @functools.wraps(gradient)
    def halved(*arguments):
        return optax.tree.scale(0.5, gradient(*arguments))

    assert "a factor of 2 is missing" in gd.check_gradient(loss, halved).message


def test_a_gradient_in_another_order_or_with_a_strange_argument_is_told_so():
    swapped = gd.check_gradient(REVENUE, lambda x, y, m, b: by_columns(x, y, b, m))
    assert "swapped. Return them as it takes them: m, b" in swapped.message
    with pytest.raises(gd.InputError, match=r"arguments \(x, y, z\)"):
        gd.check_gradient("x*y", lambda x, y, z: (y, x))
    with pytest.raises(gd.InputError, match="no single number"):
        gd.check_gradient(lambda x, y: (x, y), lambda x, y: (y, x))


@pytest.mark.parametrize("problem", [REVENUE, gd.problems.parabola(), gd.problems.rosenbrock()])
@pytest.mark.parametrize("h", [1e-4, 1e-5, 1e-10])
def test_a_forward_difference_agrees_to_some_digits(problem, h):
    def forward(w):
        moves = h * np.eye(np.size(w)).reshape(-1, *np.shape(w))
        loss = functools.partial(lambda w: problem.loss(w, *problem.data))
        return [(loss(w + move) - loss(w)) / h for move in moves]

    check = gd.check_gradient(problem, forward)
    assert check.ok and "agrees" in check.message


def test_the_digits_are_counted_and_a_small_slip_is_no_finite_difference():
    forward = gd.check_gradient("x^2", lambda x: ((x + 1e-5) ** 2 - x**2) / 1e-5)
    assert forward.ok and "to about 5 digits" in forward.message
    slip = gd.check_gradient("sin(pi x)", lambda x: 3.1416 * np.cos(3.1416 * x))
    assert not slip.ok and "digits" in slip.message


@pytest.mark.parametrize("loss", [REVENUE, lambda x, y: np.exp(x) * y])
def test_a_numerical_gradient_is_given_the_loss(loss):
    def numerical(f, x, h=1e-5):
        return [(f(x + move) - f(x)) / h for move in h * np.eye(len(x))]

    assert gd.check_gradient(loss, numerical).ok


def adam_step(x, grad, m, v, t, lr=0.001, beta1=0.9, beta2=0.999, eps=1e-8):
    m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
    return x - lr * (m / (1 - beta1**t)) / (np.sqrt(v / (1 - beta2**t)) + eps), m, v


def adam_that_counts(w, dw, t, m, v, alpha, betas=(0.9, 0.999)):
    w, m, v = adam_step(w, dw, m, v, t + 1, alpha, *betas)
    return w, t + 1, m, v


def adam_with_state(theta, g, state, learning_rate, b1):
    state["t"] += 1
    arguments = state["m"], state["v"], state["t"], learning_rate, b1
    theta, state["m"], state["v"] = adam_step(theta, g, *arguments)
    return theta, state


def adam_loop(f, df, x0, lr=0.01, n_iter=50, beta1=0.9):
    x, m, v = x0, 0, 0
    for t in range(1, n_iter + 1):
        print(f(x), np.linalg.norm(df(x)))
        x, m, v = adam_step(x, df(x), m, v, t, lr, beta1)
    return x


def adam_on_numbers(m, v, g, x, step, eta, beta_1):
    return adam_step(x, math.fsum([g]), m, v, step + 1, eta, beta_1)


class Adam:
    def __init__(self, lr=0.01, beta1=0.9):
        self.lr, self.beta1, self.m, self.v, self.t = lr, beta1, 0, 0, 0

    def update(self, params, grads):
        self.t += 1
        new, self.m, self.v = adam_step(params, grads, self.m, self.v, self.t, self.lr, self.beta1)
        return new


class AdamInPlace:
    def __init__(self, params, lr, beta1=0.9):
        self.params, self.each = params, {key: Adam(lr, beta1) for key in params.keys()}  # noqa: SIM118

    def step(self, grads):
        for key, adam in self.each.items():
            self.params[key] = adam.update(self.params[key], grads[key])


ADAMS = [
    adam_step,
    adam_that_counts,
    adam_with_state,
    adam_loop,
    adam_on_numbers,
    Adam,
    AdamInPlace,
]


@pytest.mark.parametrize("mine", ADAMS)
def test_adam_is_judged_in_any_usual_form(mine):
    assert gd.check_optimizer(mine, gd.Adam(0.1, b1=0.8), steps=20).message.endswith(
        "for 20 steps."
    )
    assert gd.check_optimizer(mine, steps=20).ok
    assert "weight decay" in gd.check_optimizer(mine, gd.AdamW(0.1, weight_decay=1), 20).message


def test_an_instance_keeps_its_state_and_bound_settings_hold():
    mine = Adam(0.1)
    assert gd.check_optimizer(mine, optax.adam(0.1), 10).ok
    assert gd.check_optimizer(mine.update, gd.Adam(0.1), 10).ok
    assert mine.t == 0
    assert "lr is 0.1 and 0.2" in gd.check_optimizer(mine, gd.Adam(0.2), 10).message
    bound = functools.partial(adam_step, beta1=0.5)
    assert "b1 is 0.5 and 0.9" in gd.check_optimizer(bound, gd.Adam(0.2), 10).message


def test_slips_in_a_plain_function_are_named():
    def adam(x, g, m, v, lr):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        return x - lr * m / (np.sqrt(v) + 1e-8), m, v

    def momentum(x, g, v, lr, mu=0.5):
        return x - lr * (mu * v + g), mu * v + g

    def rmsprop(x, g, v):
        return x - np.sqroot(v), v

    assert "bias correction is missing" in gd.check_optimizer(adam, steps=5).message
    assert gd.check_optimizer(momentum, steps=5).ok
    with pytest.raises(gd.InputError, match="sqroot"):
        gd.check_optimizer(rmsprop)
    with pytest.raises(gd.InputError, match="which optimizer"):
        gd.check_optimizer(lambda x, g: x - g)


FILE = """
import numpy as np

def f(x, y):
    return np.exp(x) * y

def grad_f(x, y):
    return np.exp(x) * y, np.exp(x)

def mse(X, y, w):
    return np.mean((X @ w - y) ** 2)

def gradient(X, y, w):
    return X.T @ (X @ w - y) / len(y)

def sgd_step(w, dw, lr):
    return w - lr * dw

def heavy(w, dw, v, lr, beta):
    return w - lr * (beta * v + dw), beta * v + dw

def gradient_descent(X, y, w, alpha, num_iters):
    return w - alpha * gradient(X, y, w)
"""


@pytest.fixture
def checked(tmp_path, monkeypatch, capsys):
    (tmp_path / "hw.py").write_text(FILE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, status):
        found, printed = cli.run(["check", *line.split()]), capsys.readouterr()
        assert found == status, printed
        return printed.out + printed.err

    return run


def test_the_command_checks_all_that_a_file_holds(checked):
    checks = json.loads(checked("hw.py --json", 1))["checks"]
    assert {name: check["ok"] for name, check in checks.items()} == {
        "grad_f": True, "gradient": False, "sgd_step": True, "gradient_descent": False,
    }  # fmt: skip
    assert "a factor of 2 is missing" in checks["gradient"]["message"]
    assert "could not be checked" in checks["gradient_descent"]["message"]


def test_the_command_checks_one_function_against_what_it_is_told(checked):
    assert "agrees" in checked("hw.py:grad_f", 0)
    assert "wrong in b, m" in checked("revenue --gradient hw.py:gradient", 1)
    assert "agrees" in checked("y*e^x --gradient hw.py:grad_f", 0)
    assert "agrees" in checked("hw.py:heavy --reference momentum", 0)
    assert "Nesterov" in checked("hw.py:heavy --reference nesterov:lr=0.1", 1)
    assert "Did you mean 'grad_f'" in checked("hw.py:grad_g", 2)


def test_a_textbooks_form_passes_unless_the_reference_is_given():
    def rmsprop(x, g, v, lr=0.01, rho=0.9, eps=1e-8):
        v = rho * v + (1 - rho) * g**2
        return x - lr * g / (np.sqrt(v) + eps), v

    def adagrad(x, g, s, lr=0.1):
        return x - lr * g / np.sqrt(s + g**2 + 1e-6), s + g**2

    def momentum(x, g, v, lr=0.1, beta=0.8):
        v = beta * v + (1 - beta) * g
        return x - lr * v, v

    def adagrad_that_forgets(x, g, s, lr=0.1):
        return x - lr * g / np.sqrt(g**2 + 1e-6), s

    for rule, words in [(rmsprop, "outside"), (adagrad, "at 0, eps 1e-06"), (momentum, "1 - β")]:
        check = gd.check_optimizer(rule, steps=10)
        assert check.ok and words in check.message
    assert not gd.check_optimizer(rmsprop, gd.RMSProp(0.01), steps=10).ok
    assert not gd.check_optimizer(adagrad_that_forgets, steps=10).ok


def test_a_fast_ripple_far_off_does_not_fail_a_right_gradient():
    check = gd.check_gradient(
        lambda x, y: x**2 + np.sin(x * y),
        lambda x, y: (2 * x + y * np.cos(x * y), x * np.cos(x * y)),
    )
    assert check.ok and "to 1200" in check.message


def test_loops_as_students_write_them():
    def gd_of_one_number(grad, x0, lr=0.1, tol=1e-6, max_iter=1000):
        for _ in range(max_iter):
            if abs(grad(x0)) < tol:
                break
            x0 = x0 - lr * grad(x0)
        return x0

    def gd_with_gamma(df, start, gamma, n):
        for _ in range(n):
            start = start - gamma * df(start)
        return start

    def heavy_ball(x, x_prev, grad, alpha=0.01, beta=0.9):
        return x - alpha * grad + beta * (x - x_prev), x

    def gd_that_ignores_its_rate(grad, x, lr, steps):
        for _ in range(steps):
            x = x - 0.001 * grad(x)
        return x

    def gd_that_returns_its_start(grad, x0, lr, steps):
        x = x0
        for _ in range(steps):
            x = x - lr * grad(x)
        return x0

    def gd_that_searches_for_ever(f, grad, x, steps):
        while f(x) > f(x - grad(x)):
            pass

    for rule in (gd_of_one_number, gd_with_gamma, heavy_ball):
        assert gd.check_optimizer(rule, steps=10).ok
    assert not gd.check_optimizer(gd_that_ignores_its_rate, steps=10).ok
    with pytest.raises(gd.InputError, match="returns its start"):
        gd.check_optimizer(gd_that_returns_its_start, steps=10)
    with pytest.raises(gd.InputError, match="at 1 point in all"):
        gd.check_optimizer(gd_that_searches_for_ever, steps=10)
