"""What results call things, in a class's words."""

import json
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gdlab as gd
from gdlab import cli

REVENUE = gd.problems.revenue()


def test_sgd_on_all_rows_is_called_gradient_descent():
    whole, batched = (gd.minimize(REVENUE, gd.SGD(1e-3), steps=3, batch_size=n) for n in (12, 4))
    assert whole.summary().facts["optimizer"] == "gradient descent (lr=0.001)"
    assert batched.summary().facts["optimizer"] == "SGD(lr=0.001)"


def test_a_race_and_a_tuning_name_it_so_too_and_keep_their_keys():
    race = gd.compare(gd.problems.parabola(), [gd.SGD(0.5), gd.Momentum(0.1)], steps=10)
    assert race.winners == ["SGD"] and race.message.startswith("Gradient descent wins")
    assert "gradient descent (lr=" in gd.tune(gd.problems.parabola(), gd.SGD, steps=10).message


def test_a_sweep_names_its_starts_by_their_coordinates():
    runs = gd.sweep(gd.problems.himmelblau(), gd.SGD(0.01), starts=[[3, 2], [-4, 2.5]], steps=5)
    assert "(-4, 2.5)" in repr(runs) and runs.summary().facts["best"].startswith("start (3, 2)")
    assert runs.table.start.tolist() == [0, 1]


@pytest.mark.parametrize("verb", [gd.minimize, gd.sweep, gd.tune, gd.compare])
def test_a_start_that_gdlab_picked_is_noted(verb):
    problem, rule = gd.formula("x^2"), [gd.SGD(0.5)] if verb is gd.compare else gd.SGD(0.5)
    assert problem.start_note in verb(problem, rule, steps=5).summary().notes
    if verb is not gd.minimize:
        assert "No start" not in repr(verb(problem, rule, starts=[3.0], steps=5))


def test_the_command_line_picks_a_start_too(capsys):
    assert cli.run(["explain", "x ln(x)"]) == 0
    assert "so it starts at x = 1" in capsys.readouterr().out


HILL = gd.formula("7 - (x - 1)^2 - 2(y + 1)^2", x0=0, maximize=True)
BOWL = gd.formula("(x - 1)^2 + 2(y + 1)^2 - 7", x0=0)


def test_maximize_goes_uphill_and_shows_the_functions_own_values():
    up, down = (gd.minimize(each, gd.SGD(0.1)) for each in (HILL, BOWL))
    assert (up.status, up.loss) == ("converged", pytest.approx(7))
    assert_allclose(up.path, down.path)
    assert_allclose(up.history.loss, -down.history.loss)
    assert up.walkthrough(1).loc[0, ["loss", "gradient x", "update x"]].tolist() == [4, 2, 0.2]
    assert re.search(r"(?s)to a maximum.*gradient ascent.*value +7, from 4", repr(up))
    assert eval(up.call()).loss == up.loss
    assert gd.unroll(HILL, gd.SGD(0.1), 1).losses[0] == 4


def test_any_problem_can_be_maximised_and_stays_as_it_was():
    valley = gd.Problem(lambda x: x**3 - 3 * x, 0.0)
    assert gd.minimize(valley, gd.SGD(0.1), maximize=True).x == pytest.approx(-1)
    assert gd.minimize(valley, gd.SGD(0.1)).x == pytest.approx(1)
    assert gd.minimize(gd.Problem(valley.loss, 0.0, maximize=True)).loss == pytest.approx(2)
    assert gd.minimize(gd.problems.parabola(), gd.SGD(0.5), steps=1).x == 2
    away = gd.minimize(gd.problems.parabola(), gd.SGD(0.5), steps=1, maximize=True)
    assert (away.x, away.loss) == (-2, 17) and "maximum" in away.diagnose().message
    with pytest.raises(gd.InputError, match="only minimised"):
        gd.minimize(REVENUE, maximize=True)


@pytest.mark.parametrize("goal", [None, 6.9])
def test_tables_of_a_maximum_mirror_those_of_the_minimum(goal):
    def results(problem, target):
        how = {"steps": 10, "target_loss": target}
        return [
            gd.sweep(problem, gd.SGD([0.01, 0.1, 0.3]), **how),
            gd.tune(problem, gd.SGD, **how),
            gd.compare(problem, [gd.Momentum(0.01), gd.SGD(0.2)], [[0, 0], [3, 3]], **how),
        ]

    ups, downs = results(HILL, goal), results(BOWL, goal and -goal)
    for up, down in zip(ups, downs, strict=True):
        assert_allclose(up.table.loss, -down.table.loss)
        pd.testing.assert_series_equal(up.table.steps, down.table.steps)
        assert not re.search(r"\bloss\b|minimum|lowest|descent", repr(up))
    assert ups[0].best_index == 2 and ups[2].winners == downs[2].winners
    assert ups[2].target_loss == -downs[2].target_loss
    assert_allclose(ups[2].table.loss_high, -downs[2].table.loss_low)
    assert ups[2].summary().tables[""].optimizer.tolist() == ["gradient ascent", "Momentum"]


def test_figures_and_the_page_of_a_maximum(tmp_path, monkeypatch, capsys):
    run = gd.minimize(gd.formula("4x - x^2", x0=0), gd.SGD(0.25), maximize=True)
    path, gap = run.plot("path"), run.plot("gap")
    assert path.get_ylabel() == "value" and path.lines[0].get_ydata().max() == pytest.approx(
        4, 1e-3
    )
    assert "maximum" in [text.get_text() for text in path.get_legend().get_texts()]
    assert gap.get_ylabel() == "value below the maximum"
    assert_allclose(gap.lines[0].get_ydata()[:3], 4 * 0.25 ** np.arange(3))
    plt.close("all")

    monkeypatch.setattr("gdlab.reports.pictures.quick_figures", lambda *_: [])
    page = tmp_path / "hill.html"
    assert cli.run(["minimize", "4x - x^2", "--maximize", "--json", "--report", str(page)]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(4)
    data = json.loads(re.search(r'id="data">(.*?)</script>', page.read_text("utf-8"))[1])
    assert (data["minimum"]["name"], data["minimum"]["loss"]) == ("maximum", [4])


@pytest.mark.parametrize(
    ("text", "start", "cause", "words"),
    [
        ("sqrt(1+x^2)", 2, "lr_too_high", "parabola"),
        ("x^2 - y^2", [1, 1], "saddle", "was here in 1 step."),
        ("x^4 + x", 0, "bad_optimizer", "With damping 1 it converges"),
    ],
)
def test_newtons_failures_are_told_in_its_own_terms(text, start, cause, words):
    diagnosis = gd.minimize(gd.formula(text, start), gd.Newton()).diagnose()
    assert diagnosis.cause == cause and words in diagnosis.message


def test_newton_thrown_far_off_has_diverged_and_its_walkthrough_shows_a_fatal_step():
    assert gd.minimize(gd.formula("sqrt(1+x^2)", 1.5), gd.Newton()).status == "diverged"
    table = gd.minimize(gd.formula("x - ln(x)", 3), gd.Newton()).walkthrough()
    assert_allclose(table["x"], [3, -3])


def test_a_race_leaves_newton_and_backtracking_their_textbook_settings():
    race = gd.compare(gd.problems.parabola(), [gd.Newton, gd.Backtracking], steps=5)
    assert race.table["lr"].tolist() == [1, 1] and not race.tunings


def test_a_fix_under_a_schedule_keeps_the_budget_and_never_soars():
    decaying = gd.SGD(0.05, lr_scale=lambda step: 1 / (1 + 0.3 * step))
    fix = gd.minimize(gd.formula("x^2+10y^2", [5, 1]), decaying, steps=30).diagnose().fix
    assert fix is None or (fix.history.loss.max() < 1000 * 35 and fix.steps <= 30)
