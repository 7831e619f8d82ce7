import os
import subprocess
import sys
import textwrap

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from PIL import Image

import gdlab as gd
from gdlab.reports import typeset
from gdlab.summary import Summary
from gdlab.views import style
from gdlab.views.animation import early_and_late
from gdlab.views.look import Look
from gdlab.views.plane import Ground, Plane, Track

PARABOLA, ROSENBROCK, SALES = gd.problems.parabola(), gd.problems.rosenbrock(), gd.problems.sales()
BOWL = gd.formula("x^2+10y^2", [-4, 2])
AWKWARD_NAMES = ["<b>x</b>", "</script>", "[red]", "cost $ per $", r"$\frac$", "_año"]


def axes():
    return Figure(figsize=(7.2, 4.5), dpi=40).add_subplot()


def drawn(result, kind=None, ax=None, label=None):
    """Rendered, since most of Matplotlib's errors wait until then."""
    ax = result.plot(kind, ax or axes(), label)
    ax.figure.draw_without_rendering()
    return ax


def series(ax):
    return [line for line in ax.lines if line.get_gid() == "series"]


def labelled(ax, start):
    (line,) = (line for line in ax.lines if line.get_label().startswith(start))
    return line


def texts(ax):
    return [text.get_text() for text in ax.figure.findobj(Text)]


@pytest.fixture(scope="module")
def sales_rates():
    return gd.sweep(SALES, gd.SGD([0.001, 0.01, 0.1, 0.5, 0.9, 1.01]), steps=200)


def test_iterates_lie_on_the_parabola():
    ax = drawn(gd.minimize(PARABOLA, gd.SGD(0.25), steps=5))
    x, y = series(ax)[0].get_data()
    np.testing.assert_allclose(x, [0, 1, 1.5, 1.75, 1.875, 1.9375])
    np.testing.assert_allclose(y, x**2 - 4 * x + 5)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "loss")


def test_the_plane_is_that_of_a_flat_path():
    random = np.random.default_rng(0)
    points = random.normal(size=(30, 2)) @ random.normal(size=(2, 9)) + 5
    ground = Ground(lambda rows: rows.sum(axis=1), str)
    plane = Plane.holding([Track(np.arange(30), points, np.zeros(30))], ground)
    np.testing.assert_allclose(plane.origin + plane.project(points) @ plane.directions, points)
    assert "100%" in plane.caption


def test_a_slice_says_that_it_is_one(sales_rates):
    ax = drawn(sales_rates[2], "path")
    assert "plane that best holds the path" in ax.get_label()
    assert ax.get_xlabel() == "direction 1 (mostly intercept)"


def test_a_diverged_run_does_not_flatten_the_others(sales_rates):
    ax = drawn(sales_rates)
    assert labelled(ax, "lr 1.01: diverged").get_ydata()[-1] > 2.9e10
    low, high = ax.get_ylim()
    assert 4e5 < low < 567_100 and 1.2e6 < high < 2e6
    assert np.ptp(drawn(sales_rates, "path").get_xlim()) < 3000
    assert drawn(sales_rates, "final_loss").get_ylim()[1] < 1e6


def test_curves_that_coincide_both_show(sales_rates):
    ax = drawn(sales_rates, "loss")
    assert [labelled(ax, name).is_dashed() for name in ("lr 0.1", "lr 0.9")] == [False, True]


def test_predictions_lie_over_the_measured_steps():
    rates = np.linspace(0.05, 1.2, 100)
    sweep = gd.sweep(SALES, gd.SGD(rates), target_loss=567_101)
    ax, table = drawn(sweep), sweep.table
    measured = table.steps.where(table.status == "reached")
    np.testing.assert_array_equal(series(ax)[0].get_ydata(), measured)
    edge = labelled(ax, "predicted edge").get_xdata()[0]
    assert edge == pytest.approx(0.986295, rel=1e-5)
    assert labelled(ax, "predicted best").get_xdata()[0] == pytest.approx(0.5, rel=1e-3)
    np.testing.assert_array_equal(labelled(ax, "diverged").get_xdata(), rates[rates > edge])


def test_every_run_that_misses_the_goal_is_marked():
    rates = gd.SGD(np.linspace(0.1, 0.9, 200))
    sweep = gd.sweep(PARABOLA, rates, starts=[-1.0], until=lambda x: x == 2)
    marks = [line for line in drawn(sweep).lines if line.get_marker() == "|"]
    missed = (sweep.table.status != "reached").sum()
    assert sum(len(line.get_xdata()) for line in marks) == missed > 0


def test_seeds_fold_to_their_median():
    sweep = gd.sweep(SALES, gd.SGD([0.01, 0.05]), seeds=5, batch_size=64, steps=30)
    ax = drawn(sweep, "final_loss")
    np.testing.assert_allclose(series(ax)[0].get_ydata(), sweep.table.groupby("lr").loss.median())
    assert "median over seeds" in ax.get_title()


def test_the_map_turns_to_diverged_at_its_predicted_edge():
    rates, betas = np.geomspace(1e-3, 0.1, 40), np.linspace(0.9, 0, 10)
    ax = drawn(gd.sweep(gd.problems.revenue(), gd.Momentum(rates, betas), steps=2000))
    edge, at = labelled(ax, "predicted edge").get_data()
    np.testing.assert_allclose(edge, 2 * (1 + at) / 109.899604, rtol=1e-6)
    colours = ax.collections[0].get_array().reshape(-1, 4)
    is_diverged = [to_hex(colour) == style.FAILURES["diverged"][-1] for colour in colours]
    np.testing.assert_array_equal(np.reshape(is_diverged, (10, 40)), rates > edge[:, None])


def test_basins_name_the_four_minima_of_himmelblau():
    ticks = np.linspace(-4, 4, 12)
    starts = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    ax = drawn(gd.sweep(gd.problems.himmelblau(), gd.SGD(0.01), starts=starts))
    assert len(labelled(ax, "minimum").get_xdata()) == 4
    assert {"to (3, 2)", "to (-2.81, 3.13)"} < set(texts(ax))


@pytest.mark.parametrize("kind", ["path", "loss"])
def test_results_share_an_axes(kind):
    ax = axes()
    ax.annotate("mine", (0, 0))
    for rate in (0.1, 0.9):
        assert gd.minimize(PARABOLA, gd.SGD(rate), steps=9).plot(kind, ax, f"at {rate}") is ax
    assert [line.get_label() for line in series(ax)] == ["at 0.1", "at 0.9"]
    assert len({line.get_color() for line in series(ax)}) == 2
    assert ax.get_xlim()[1] > max(line.get_xdata().max() for line in series(ax))
    assert "mine" in texts(ax)


@pytest.mark.parametrize("kind", ["path", "surface"])
def test_two_paths_share_one_landscape(kind):
    first, second = (gd.minimize(BOWL, gd.SGD(rate), steps=9) for rate in (0.01, 0.09))
    ax = drawn(second, kind, drawn(first, kind))
    assert [line.get_label() for line in series(ax)] == [
        f"gradient descent (lr={lr})" for lr in (0.01, 0.09)
    ]
    assert len(ax.figure.axes) == 1 and texts(ax).count("start") == 1


@pytest.mark.parametrize("offset", [0, 100])
def test_the_gap_is_to_a_minimum_that_was_found(offset):
    run = gd.minimize(gd.formula(f"x^2+10y^2+{offset}", [-4, 2]), gd.SGD(0.01), steps=50)
    steps, gaps = series(drawn(run, "gap"))[0].get_data()
    np.testing.assert_allclose(gaps, 16 * 0.98 ** (2 * steps) + 40 * 0.8 ** (2 * steps))


def test_there_is_no_gap_without_a_minimum():
    run = gd.minimize(gd.formula("x^3", -0.1), gd.SGD(0.1), steps=5)
    ax = drawn(run, "gap")
    assert "no minimum was found" in ax.get_title()
    np.testing.assert_allclose(series(ax)[0].get_ydata(), run.history.loss)


@pytest.mark.parametrize(
    ("text", "start", "is_round"),
    [("x^2+y^2", [5, 0.01], True), ("x^2+1e8y^2", [5, 1e-4], False)],
)
def test_circles_are_round_where_the_ranges_allow(text, start, is_round):
    ax = drawn(gd.minimize(gd.formula(text, start), gd.SGD(1e-9), steps=3))
    across, up = np.diff(ax.transData.transform([[0, 0], [1, 1]]), axis=0)[0]
    assert (across == pytest.approx(up)) == is_round


def test_noise_does_not_seem_to_calm_where_steps_are_thinned():
    problem = gd.problems.revenue()
    problem = problem.starting_at(problem.optimum)
    sweep = gd.sweep(problem, gd.SGD(0.003), batch_size=[1, 4, 12], steps=3000)
    ax = drawn(sweep, "loss")
    steps, edges = ax.collections[0].get_paths()[0].vertices.T
    early, late = (
        np.median([np.ptp(edges[steps == step]) for step in set(steps[(steps > a) & (steps < b)])])
        for a, b in [(300, 1000), (2000, 3000)]
    )
    assert 0.6 < late / early < 1.6 and "90% of steps" in ax.get_label()
    noisy, calmer, exact = (line.get_ydata()[-1] for line in series(ax))
    assert noisy > calmer > exact


def test_a_path_joins_only_steps_that_follow_each_other():
    run = gd.minimize(gd.problems.revenue(), gd.SGD(0.01819), steps=1500)
    line, dots = drawn(run).lines[:2]
    assert len(line.get_xdata()) == 1001 and dots.get_linestyle() == "None"
    assert dots.get_xdata()[-1] == run.x[0]


@pytest.mark.parametrize(("start", "mark"), [(2, "local minimum"), (-2, "minimum")])
def test_a_curve_shows_both_its_minima(start, mark):
    ax = drawn(gd.minimize(gd.formula("x^4 - 3x^2 + x", start), gd.SGD(0.01), steps=50))
    (left, right), (bottom, _) = ax.get_xlim(), ax.get_ylim()
    assert left < -1.5 and right > 1.3 and bottom < -3.52 and mark in texts(ax)


def test_starts_go_by_their_coordinates():
    sweep = gd.sweep(BOWL, gd.SGD(0.01), starts=[[3, 1], [-1.5, 2]], steps=3)
    assert {"start (3, 1)", "start (-1.5, 2)"} < set(texts(drawn(sweep)))


def test_limits_scales_and_title_are_the_callers():
    run = gd.minimize(BOWL, gd.SGD(0.01), steps=50)
    ax = run.plot("loss", axes(), xlim=(None, 20), ylim=(0, 9), logx=True, title=r"$\frac$")
    ax.figure.draw_without_rendering()
    assert 0 < ax.get_xlim()[0] < 1 and (ax.get_xlim()[1], ax.get_ylim()) == (20, (0, 9))
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_title()) == ("log", "linear", r"$\frac$")
    ax = run.plot("path", axes(), xlim=(-20, 30))
    filled = np.concatenate([path.vertices for path in ax.collections[0].get_paths()])
    assert ax.get_xlim() == (filled[:, 0].min(), filled[:, 0].max()) == (-20, 30)


@pytest.mark.parametrize(("size", "dots"), [("slide", (1920, 1080)), ((4, 3), (600, 450))])
def test_sizes(tmp_path, sales_rates, size, dots):
    with Image.open(sales_rates.save_plot(tmp_path / "a.png", "final_loss", size=size)) as image:
        assert image.size == dots


@pytest.mark.parametrize(
    ("look", "message"),
    [
        ({"xlim": 5}, "xlim must be two different numbers"),
        ({"ylim": (1, np.nan)}, "ylim must be two different numbers"),
        ({"ylim": (0, 1), "logy": True}, "limits above 0"),
        ({"logx": "yes"}, "True or False"),
        ({"size": "slides"}, "Did you mean 'slide'"),
        ({"size": (1920, 1080)}, "inches"),
    ],
)
def test_a_bad_look_is_named(tmp_path, sales_rates, look, message):
    with pytest.raises(gd.InputError, match=message):
        sales_rates.save_plot(tmp_path / "a.png", "final_loss", **look)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x^2 - 4x + 5", r"{x}^{2}-4\,x+5"),
        ("e^(-x/2) - (x - tau1)", r"{e}^{-x/2}-{(x-\tau _{1})}"),
        ("(-2)^x + 1/(2x) + 1e-3*2", r"{{(-2)}}^{x}+1/{(2\,x)}+1\cdot 10^{-3}\cdot 2"),
        ("√|x| + sin pi x", r"\sqrt{{|x|}}+\mathrm{sin}{(π\,x)}"),
    ],
)
def test_formulas_are_typeset(text, expected):
    assert typeset.formula_of(gd.formula(text, 1)) == (text, expected)
    Figure().suptitle(f"${expected}$").figure.draw_without_rendering()


def test_only_a_plain_formula_is_typeset_in_a_title():
    def title(text):
        ax = drawn(gd.minimize(gd.formula(text, 1), gd.SGD(0.1), steps=1), "loss")
        return ax.get_title(), ax.title.get_parse_math()

    assert title("x^2") == ("${x}^{2}$", True)
    assert title(r"`$\frac$`^2") == (r"`$\frac$`^2", False)


def test_the_model_moves_beside_its_path(tmp_path):
    x = np.arange(10.0) * 100
    fit = gd.fit(pd.DataFrame({"area": x, "price": 3 + 2 * x}), "price", optimizer=gd.SGD(0.5))
    left, right = drawn(fit, "fitting").figure.axes
    along, values = left.lines[-1].get_data()
    np.testing.assert_allclose(values, 3 + 2 * along, atol=1e-6)
    assert (left.get_xlabel(), left.get_ylabel(), len(series(right))) == ("area", "price", 1)

    run = gd.minimize(gd.problems.revenue(), gd.SGD(0.002), steps=2)
    with Image.open(run.save_plot(tmp_path / "line.gif", "fitting")) as gif:
        first = np.asarray(gif.convert("RGB"))
        gif.seek(2)
        changed = (np.asarray(gif.convert("RGB")) != first).any(axis=(0, 2))
    assert all(half.any() for half in np.array_split(changed, 2))


def test_a_notebook_shows_the_main_figure():
    html = gd.minimize(PARABOLA, gd.SGD(0.25))._repr_html_()
    assert html.count('<img src="data:image/png') == 1 and 'alt="parabola; loss against x"' in html
    assert "<img" not in gd.check_gradient(PARABOLA, lambda x: 2 * x - 4)._repr_html_()


def test_an_optimizer_keeps_its_colour_in_any_company():
    def colours(*optimizers):
        ax = drawn(gd.compare(PARABOLA, list(optimizers), steps=20))
        return {line.get_label(): line.get_color() for line in series(ax)}

    one, other = colours(gd.SGD(0.1), gd.Adam(0.1)), colours(gd.Adam(0.3), gd.Momentum(0.1))
    assert one["Adam"] == other["Adam"]
    assert len({one["gradient descent"], one["Adam"], other["Momentum"]}) == 3


def test_the_race_has_a_band_over_seeds():
    race = gd.compare(SALES, [gd.SGD(0.05)], seeds=5, batch_size=64, steps=30)
    ax, last = drawn(race), race.curves.query("step == 30").loss
    assert series(ax)[0].get_ydata()[-1] == last.median()
    outline = ax.collections[0].get_paths()[0].vertices
    assert set(outline[outline[:, 0] == 30, 1]) == {last.min(), last.max()}


def test_sharpness_is_drawn_against_two_over_the_rate():
    ax = drawn(gd.minimize(PARABOLA, gd.SGD(0.25), steps=5), "sharpness")
    np.testing.assert_allclose(series(ax)[0].get_ydata(), 2)
    np.testing.assert_allclose(labelled(ax, "2 / lr").get_ydata(), 8)


@pytest.mark.parametrize("leaves", [2, 12])
def test_layers_go_by_their_paths(leaves):
    x0 = {f"layer{i:02}": {"w": np.full(4, i + 1.0)} for i in range(leaves)}
    problem = gd.Problem(lambda p: sum((layer["w"] ** 2).sum() for layer in p.values()), x0)
    ax = drawn(gd.minimize(problem, gd.SGD(0.1), steps=3, leaf_norms=True), "layers")
    assert "layer01/w" in texts(ax)
    second = series(ax)[1].get_ydata() if leaves == 2 else ax.collections[0].get_array()[1]
    np.testing.assert_allclose(second, 8 * 0.8 ** np.arange(4))


def test_the_spectrum_and_the_tuned_rate():
    ax = drawn(gd.explain(gd.problems.revenue()))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [109.899604, 0.433729], rtol=1e-5)
    ax = drawn(gd.tune(PARABOLA, gd.SGD, steps=1))
    assert labelled(ax, "best").get_xdata()[0] == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_the_fitted_line_is_in_the_tables_units_and_names(name):
    x = np.arange(10.0) * 100
    fit = gd.fit(pd.DataFrame({name: x, f"{name} 2": 3 + 2 * x}), f"{name} 2")
    ax = drawn(fit)
    along, values = series(ax)[0].get_data()
    np.testing.assert_allclose(values, 3 + 2 * along, atol=1e-6)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (name, f"{name} 2")
    assert name in texts(drawn(fit, "iterates"))
    assert not any(t.get_parse_math() for t in ax.figure.findobj(Text) if name in t.get_text())
    assert name in repr(fit)


@pytest.mark.parametrize("features", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_classes_are_named_as_typed(features):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60, 3)), columns=["a", "b", "c"])
    table["kind"] = random.choice(AWKWARD_NAMES[3:], 60)
    fit = gd.fit(table, "kind", features, model="logistic", optimizer=gd.SGD(1.0), steps=5)
    assert set(AWKWARD_NAMES[3:]) < set(texts(drawn(fit)))


HARD_CASES = {
    "all diverged": lambda: gd.sweep(ROSENBROCK, gd.Momentum([1.0, 1e200], [0, 0.9]), steps=50),
    "one step": lambda: gd.minimize(ROSENBROCK, gd.SGD(1e-3), steps=1),
    "no step": lambda: gd.minimize(SALES, gd.SGD(0.1), steps=0),
    "never finite": lambda: gd.minimize(gd.formula("log(x)", -1), gd.SGD(0.1)),
    "saddle": lambda: gd.explain(gd.problems.saddle()),
    "diagnosis": lambda: gd.minimize(PARABOLA, gd.SGD(1.1)).diagnose(),
}


@pytest.mark.parametrize("case", HARD_CASES)
def test_every_kind_draws_on_a_hard_case(case):
    result = HARD_CASES[case]()
    for kind in result.kinds:
        ax = drawn(result, kind)
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all() and ax.get_title(), kind


@pytest.mark.parametrize(("suffix", "mark"), [("png", b"PNG"), ("svg", b"<svg"), ("PDF", b"%PDF")])
def test_saving_changes_no_setting(tmp_path, sales_rates, suffix, mark):
    before = matplotlib.rcParams.copy()
    assert mark in sales_rates.save_plot(tmp_path / f"rates.{suffix}").read_bytes()[:400]
    assert matplotlib.rcParams == before


def test_saving_needs_no_display_nor_pyplot(tmp_path):
    script = """
        import sys, gdlab as gd
        gd.minimize(gd.problems.parabola(), gd.SGD(0.25)).save_plot("path.png")
        assert "matplotlib.pyplot" not in sys.modules
    """
    environment = os.environ | {"MPLBACKEND": "TkAgg", "DISPLAY": ""}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "path.png").exists()


def test_a_gif_has_a_frame_a_step(tmp_path):
    path = gd.minimize(PARABOLA, gd.SGD(0.25), steps=4).save_plot(tmp_path / "descent.gif")
    with Image.open(path) as gif:
        assert gif.n_frames == 5
        assert gif.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_thinning_keeps_the_first_steps_and_the_last():
    chosen = early_and_late(5000, 60)
    assert len(set(chosen)) == 60 and chosen[:3].tolist() == [0, 1, 2] and chosen[-1] == 4999


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("a.png", "los", "Did you mean 'loss'"),
        ("a.png", "map", "needs a sweep over two settings"),
        ("a.gif", "steps", "unfolds by step"),
        ("a.bmp", None, "must end in .png"),
        ("nowhere/a.png", None, "no folder"),
    ],
)
def test_a_refused_figure_leaves_no_file(tmp_path, sales_rates, name, kind, message):
    with pytest.raises(gd.InputError, match=message):
        sales_rates.save_plot(tmp_path / name, kind)
    assert not list(tmp_path.iterdir())


def test_no_control_character_reaches_the_terminal():
    name = "a\x1b[2J\r\n\x9b\u202eb"
    summary = Summary(name, {name: name}, {name: pd.DataFrame({name: [name]})}, [name])
    assert summary.text().count(r"a\x1b[2J\r\n\x9b\u202eb") == 7


def test_tables_line_up_and_lose_their_middle():
    table = pd.DataFrame({"name": ["価格", "año"], "n": [1200, 3], "loss": [0.5, np.nan]})
    assert Summary("", tables={"": table}).text().splitlines()[2:] == [
        "  name      n  loss",
        "  価格  1,200   0.5",
        "  año       3     -",
    ]
    lines = Summary("", tables={"": pd.DataFrame({"n": range(100)})}).text().split()
    assert lines[12:15] == ["11", "...", "88"]


def test_a_notebook_gets_names_as_text():
    html = gd.fit(pd.DataFrame({"<b>x</b>": [1.0, 2, 4], "y": [2.0, 4, 7]}), "y")._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html and "<b>" not in html and "<table" in html


def test_contours_never_show_mere_rounding():
    run = gd.minimize(gd.formula("(x - 1)^2 + (y - 2)^2 + 7", [1 + 1e-8, 2 - 1e-8]), gd.SGD(0.4))
    ax = drawn(run, "path")
    assert np.ptp(ax.get_xlim()) > 0.1 and "began at the minimum" in ax.get_label()


def test_each_minimum_that_a_run_reached_has_its_star():
    starts = [[0, 0], [-1, -4], [-4, 1]]
    sweep = gd.sweep(gd.problems.himmelblau(), gd.SGD(0.01), starts=starts, steps=300)
    stars = labelled(drawn(sweep, "path"), "minimum").get_xydata()
    assert len(np.unique(stars.round(3), axis=0)) == 3


def test_one_plunging_run_does_not_flatten_a_race():
    race = gd.compare(ROSENBROCK, [gd.SGD(1e-3), gd.Adam(0.05), gd.Newton()], steps=100)
    assert drawn(race).get_ylim()[0] > 1e-8


def test_a_surface_ends_at_the_bounds():
    problem = gd.Problem(lambda p: ((p - 2) ** 2).sum(), np.zeros(2), bounds=(-5, 1))
    ax = drawn(gd.minimize(problem, gd.SGD(0.1), steps=20), "surface")
    assert ax.get_xlim()[1] == ax.get_ylim()[1] == 1


@pytest.mark.parametrize("size", ["slide", "phone"])
@pytest.mark.parametrize("kind", ["path", "surface"])
def test_lettering_stays_in_the_figure_and_ticks_stand_apart(size, kind):
    run = gd.minimize(gd.formula("x^2 + 10y^2", [-400_000, 100_000]), gd.SGD(0.09), steps=30)
    figure = Figure(**Look(size=size).figure)
    ax = drawn(run, kind, figure.add_subplot())
    for text in [ax.title, ax.xaxis.label, ax.get_legend(), *filter(Text.get_visible, ax.texts)]:
        assert figure.bbox.padded(1).count_contains(text.get_window_extent().corners()) == 4
    if kind == "path":
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert len(boxes) > 1 and not any(map(Bbox.overlaps, boxes, boxes[1:], strict=False))
