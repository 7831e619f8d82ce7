"""Slips that a class makes, and the answers that a teacher must be able to trust."""

import json
import sys

import numpy as np
import pytest

import gdlab as gd
from gdlab import cli
from gdlab.problems.parser import Expression

HOMEWORK = """
def f(x, y): return (x - 1)**2 + 10 * y**2
def df_dx(x, y): return 2 * (x - 1)
def df_dy(x, y): return {} * y
"""


@pytest.mark.parametrize("square", [lambda g: np.sum(g**2), lambda g: np.dot(g, g)])
def test_an_adam_that_sums_over_parameters_fails(square):
    def adam(x, g, m, v, t, lr=0.001, beta1=0.9, beta2=0.999, eps=1e-8):
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * square(g)
        return x - lr * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps), m, v

    check = gd.check_optimizer(adam, gd.Adam(0.1))
    assert not check.ok
    assert "a sum or a norm" in check.message


@pytest.mark.parametrize(
    ("text", "value"), [("½(x-1)^2", 4.5), ("½x^2+x", 12), ("x^½", 2), ("x^2 + ¾", 16.75)]
)
def test_fractions_are_numbers(text, value):
    assert Expression(text).variables == ["x"]
    assert Expression(text)({"x": 4.0}) == pytest.approx(value)


@pytest.mark.parametrize("text", ["2½x", "x^2-3e+2x"])
def test_numbers_with_two_readings_are_refused(text):
    with pytest.raises(gd.InputError, match="ambiguous"):
        Expression(text)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("pow(x,2)", "write x^n"),
        ("log(x,2)", "log(x)/log(b)"),
        ("cot x", "1/tan(x)"),
        ("e^{-x^2}", "round brackets"),
        ("[x-1]^2", "round brackets"),
        ("np.sin(x)", "by its name alone"),
    ],
)
def test_other_notations_get_a_hint(text, hint):
    with pytest.raises(gd.InputError) as refused:
        Expression(text)
    assert hint in str(refused.value)


def test_a_gradient_is_tried_beyond_a_kink():
    def huber(x):
        return 0.5 * x**2 if abs(x) < 3 else 3 * abs(x) - 4.5

    assert not gd.check_gradient("|x-5|", lambda x: -1.0).ok
    assert not gd.check_gradient(huber, lambda x: x).ok
    assert "values from" in gd.check_gradient(huber, lambda x: np.clip(x, -3, 3)).message
    assert gd.check_gradient(lambda x: np.sin(3 * x), lambda x: 3 * np.cos(3 * x)).ok
    assert gd.check_gradient("ln(1 + e^x)", lambda x: np.exp(x) / (1 + np.exp(x))).ok
    assert gd.check_gradient("tanh(x)", lambda x: 1 - np.tanh(x) ** 2).ok


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        (HOMEWORK.format(20), {"df_dx, df_dy": True}),
        (HOMEWORK.format(10), {"df_dx, df_dy": False}),
        ("def newton(grad, hess, x0): return x0", {"newton": False}),
    ],
)
def test_no_homework_is_skipped_in_silence(text, passes, tmp_path, capsys, monkeypatch):
    (file := tmp_path / "homework.py").write_text(text)
    monkeypatch.setattr(sys, "argv", ["gdlab", "check", str(file), "--json"])
    with pytest.raises(SystemExit) as ended:
        sys.exit(cli.main())
    assert bool(ended.value.code) != all(passes.values())
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert {name: check["ok"] for name, check in checks.items()} == passes


def test_the_budget_is_not_taken_for_the_steps_to_converge():
    bowl = gd.formula("x^2 + 10y^2", x0=[10, 1])
    race = gd.compare(bowl, {"fast": gd.SGD(0.09), "slow": gd.SGD(0.085)}, steps=120)
    assert race.winners == ["fast"]
    assert "against over 100" in gd.compare(bowl, [gd.SGD(0.09), gd.Newton()], steps=100).message
    assert "more steps" in str(gd.minimize(bowl, gd.SGD(0.09), steps=100))
    assert "more steps" not in str(gd.minimize(bowl, gd.SGD(0.09), steps=200))


def test_a_walkthrough_shows_a_changing_rate_and_a_bound():
    boxed = gd.formula("(x - 3)^2", x0=0).within((0, 2))
    table = gd.minimize(boxed, gd.SGD(lambda t: 0.3 / (1 + t)), steps=5).walkthrough(2)
    assert table["step's rate"][:2].tolist() == pytest.approx([0.3, 0.15])
    assert table["ends on a bound"][:2].tolist() == ["no", "yes"]


def test_the_first_line_of_a_fit_is_in_view():
    marks = {"hours": [1, 2, 3, 4], "mark": [82, 85, 87, 90]}
    ax = gd.fit(marks, "mark", optimizer=gd.SGD(0.1), steps=40).plot("fitting")
    (model,) = (each for each in ax.figure.axes if each.get_ylabel() == "mark")
    assert model.get_ylim()[0] <= model.lines[0].get_ydata().min()


def test_a_loop_with_its_own_gradient_is_told_to_take_one():
    def gradient_descent(x0, lr, steps):
        return x0 * (1 - 2 * lr) ** steps

    with pytest.raises(gd.InputError, match="an argument named grad"):
        gd.check_optimizer(gradient_descent)
