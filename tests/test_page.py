import contextlib
import html
import json
import re
import shutil

import numpy as np
import optax
import pandas as pd
import pytest

import gdlab as gd
from gdlab.views import style

PARABOLA = gd.problems.parabola()
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def explorer_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text("utf-8"))[1])


def section(path, name):
    found = re.search(f'id="{name}">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)
    return html.unescape(re.sub("<[^>]*>", "", found[1])) if found else None


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        pytest.skip("The page was not driven: there is no Chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        # The flag allows WebGL without a graphics card.
        yield driver.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])


@contextlib.contextmanager
def opened(browser, path, **device):
    """The page in a browser, which must log no error and request nothing but the file."""
    page, errors, requests = browser.new_page(offline=True, **device), [], []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("#losses svg")
    yield page
    page.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def shown_path(page):
    return page.evaluate("document.getElementById('landscape').data[1].x")


@pytest.fixture(scope="module")
def diverged_page(tmp_path_factory):
    run = gd.minimize(PARABOLA, gd.SGD(1.1))
    return run.report(tmp_path_factory.mktemp("page") / "parabola.html")


def test_the_page_holds_verdict_diagnosis_figures_and_call(diverged_page):
    assert "Diverged" in section(diverged_page, "verdict")
    diagnosis = section(diverged_page, "diagnosis")
    assert "lr 1.1 is above" in diagnosis and not re.search("lr_too_high|trials", diagnosis)
    assert "gd.minimize(gd.problems.parabola(), gd.SGD(lr=1.1))" in section(diverged_page, "recipe")
    assert diverged_page.read_text("utf-8").count('<img src="data:image/png') == 3
    assert diverged_page.stat().st_size < 8e6


def test_each_position_of_the_slider_is_a_real_run(diverged_page):
    data = explorer_data(diverged_page)
    for rate, run in zip(map(float, data["sliders"][0]), data["runs"], strict=True):
        expected = 2 - 2 * (1 - 2 * rate) ** np.array(run["steps"][:3])
        np.testing.assert_allclose(run["path"][0][:3], expected, atol=1e-7)
        assert (run["status"] == "diverged") == (rate > 1)


def test_the_slider_changes_path_and_status_and_play_advances(browser, diverged_page):
    rates = explorer_data(diverged_page)["sliders"][0]
    with opened(browser, diverged_page) as page:
        assert page.inner_text("#status") == "diverged"
        page.fill(".setting", str(rates.index("1")))
        assert (page.inner_text("#status"), shown_path(page)[:3]) == ("cycling", [0, 4, 0])
        page.fill(".setting", str(rates.index("0.25")))
        assert (page.inner_text("#status"), shown_path(page)[:3]) == ("converged", [0, 1, 1.5])

        page.fill("#time", "0")
        assert shown_path(page) == [0]
        page.click("#play")
        page.wait_for_function("document.getElementById('time').valueAsNumber >= 3")
        assert shown_path(page)[:4] == [0, 1, 1.5, 1.75]
        page.wait_for_function("document.getElementById('play').textContent == 'Play'")
        assert shown_path(page)[-1] == pytest.approx(2)


def test_names_stay_text_and_momentum_and_3d_work(browser, tmp_path):
    first, second, target = "<b>x</b> </script>", "cost $ per $ &amp;", "[red] <!--"
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)))
    table.columns = [first, second, target]
    fit = gd.fit(table, target, optimizer=gd.Momentum(0.1), intercept=False, steps=2000)
    path = fit.report(tmp_path / "fit.html", command=f"gdlab fit --features '{first}'")
    assert path.stat().st_size < 8e6
    with opened(browser, path) as page:
        assert all(name in page.inner_text("#verdict") for name in table.columns)
        assert target in page.title() and first in page.inner_text("#recipe")
        assert page.text_content("#landscape .xtitle") == first
        assert page.text_content("#landscape .ytitle") == second
        assert page.locator("main b").count() == 0

        before = shown_path(page)
        page.locator(".setting").nth(1).fill("0")
        assert shown_path(page) != before
        page.click("#view")
        assert page.evaluate("document.getElementById('landscape').data[0].type") == "surface"


@pytest.fixture(scope="module")
def race_page(tmp_path_factory):
    rivals = [gd.SGD(0.001), gd.Momentum(0.001), gd.Adam(0.1)]
    race = gd.compare(gd.problems.rosenbrock(), rivals, steps=60)
    return race.report(tmp_path_factory.mktemp("page") / "race.html")


def traces(page, plot="landscape"):
    return page.evaluate(f"document.getElementById('{plot}').data.filter((each) => !each.z)")


def test_a_race_plays_every_optimizer_in_its_colour(browser, race_page):
    with opened(browser, race_page) as page:
        assert page.locator(".name").all_inner_texts() == ["gradient descent", "Momentum", "Adam"]
        page.fill("#time", "7")
        lines = [each for each in traces(page) if "line" in each]
        assert [each["line"]["color"] for each in lines] == [style.BLUE, style.ORANGE, style.GREEN]
        assert [len(each["x"]) for each in lines] == [8, 8, 8]
        marks = {each["name"]: each["x"] + each["y"] for each in traces(page) if "name" in each}
        assert marks == {"start": [-1.2, 1], "minimum": [1, 1]}

        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.click("#copy")
        page.wait_for_selector("text=Copied")
        assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#recipe")


@pytest.mark.parametrize(("width", "height"), [(320, 568), (390, 664)])
def test_a_phone_scrolls_fits_and_plays(browser, race_page, width, height):
    phone = {"viewport": {"width": width, "height": height}, "has_touch": True, "is_mobile": True}
    with opened(browser, race_page, **phone) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == width
        too_wide = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).length"
        assert page.eval_on_selector_all(".gdlab, pre, .controls", too_wide) == 0
        # The figures' smallest type is 8 points, and they are drawn at 220 dots an inch.
        scales = "(all) => all.map((each) => each.width / each.naturalWidth)"
        assert min(page.eval_on_selector_all(".figures img", scales)) * 220 * 8 / 72 > 9.5

        page.eval_on_selector("#settings", "(each) => each.scrollIntoView()")
        for part in ("#settings", "#outcomes", "#landscape", "#play"):
            box = page.locator(part).bounding_box()
            assert -1 <= box["y"] < box["y"] + box["height"] <= height, part
        page.tap("#play")
        assert page.evaluate("document.getElementById('time').valueAsNumber") < 60

        state = "[scrollY, document.getElementById('landscape').layout.yaxis.range]"
        top, window = page.evaluate(state)
        box, touch = page.locator("#landscape").bounding_box(), page.context.new_cdp_session(page)
        for kind, lift in [("touchStart", 0), *(("touchMove", 20 * i) for i in range(1, 7))]:
            point = {"x": width / 2, "y": box["y"] + 0.7 * box["height"] - lift}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"scrollY > {top + 50}")
        assert page.evaluate(state)[1] == window


def test_the_explorer_draws_the_zigzag_and_whole_ticks(browser, tmp_path):
    path = gd.explain(gd.problems.revenue()).report(tmp_path / "revenue.html")
    with opened(browser, path) as page:
        line = traces(page)[0]
        assert line["text"] == list(range(1001))
        assert (np.diff(np.sign(np.diff(line["y"]))) != 0).all()
        ticks = page.evaluate("logTicks([-0.8, 0.4]).ticktext")
        assert {"0.2", "2"} < set(ticks) and len(set(ticks)) == len(ticks)
        assert page.locator("#losses .ytick").all_text_contents() == ["100", "1,000", "10,000"]


def test_the_explorer_says_how_it_differs_and_joins_no_gap(tmp_path):
    path = gd.minimize(gd.formula("x^2 + 30y^2")).report(tmp_path / "default.html")
    assert "This shows Momentum, not the L-BFGS" in section(path, "explorer")
    runs = explorer_data(path)["runs"]
    assert all(run["steps"][: run["joined"]] == list(range(run["joined"])) for run in runs)
    assert any(run["joined"] < len(run["steps"]) for run in runs)
    assert path.stat().st_size < 8e6

    path = gd.minimize(PARABOLA, gd.SGD(1e-4), steps=6000).report(tmp_path / "long.html")
    assert "stop after 5,000 steps; the result above had 6,000" in section(path, "explorer")


def test_a_large_table_is_explored_on_a_sample_and_says_so(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(40_000, 2))
    problem = gd.logistic(X, random.logistic(size=len(X)) < X @ [1, -2])
    path = gd.minimize(problem, gd.SGD(4.0), target_loss=0.5).report(tmp_path / "rows.html")
    assert "2,000 of 40,000 rows" in section(path, "explorer")
    assert problem.rows == 40_000 and section(path, "diagnosis") is None


RESULTS = {
    "sweep": lambda: gd.sweep(PARABOLA, gd.SGD([2.0, 3.0]), steps=50),
    "explanation": lambda: gd.explain(PARABOLA),
    "tuning": lambda: gd.tune(PARABOLA, gd.SGD, steps=5),
    "comparison": lambda: gd.compare(PARABOLA, [gd.SGD(0.1), gd.Adam(0.1)], steps=20),
    "chain": lambda: gd.minimize(PARABOLA, optax.sgd(0.1), target_loss=1.1),
    "no optimizer": lambda: gd.minimize(PARABOLA, dtype="float32"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_has_a_page(tmp_path, name):
    result = RESULTS[name]()
    path = result.report(tmp_path / "page.html")
    assert result.summary().headline in section(path, "verdict")
    assert len({run["status"] for run in explorer_data(path)["runs"]}) > 1


def test_a_check_has_a_page_but_no_figure(tmp_path):
    check = gd.check_gradient(PARABOLA, lambda x: 4 - 2 * x)
    assert check.message in section(check.report(tmp_path / "check.html"), "verdict")
    with pytest.raises(gd.InputError, match="no figure"):
        check.plot()


def test_a_page_never_replaces_an_input(tmp_path):
    source = tmp_path / "table.html"
    source.write_text("mine")
    with pytest.raises(gd.InputError, match="it is an input"):
        gd.explain(PARABOLA).report(source, inputs=[source])
    assert source.read_text() == "mine"


def test_a_page_shows_no_internal_name_count_of_trials_or_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("gdlab.reports.pictures.quick_figures", lambda *_: [])
    monkeypatch.setattr("gdlab.reports.explorer.WORK", 0)
    results = [
        gd.explain(PARABOLA),
        gd.tune(PARABOLA, gd.SGD, steps=10),
        gd.compare(PARABOLA, [gd.SGD, gd.Momentum(0.1)], steps=10),
        gd.sweep(gd.problems.revenue(), gd.SGD(1e-3), batch_size=[4, 12], target_loss=1e3),
        gd.fit(gd.problems.SALES_TABLE, "monto", "unidades"),
    ]
    for result in results:
        path = result.report(tmp_path / "page.html")
        assert not re.search(r"_|\d rounds?|tuning", section(path, "verdict"))
        assert "/" not in section(path, "recipe")


def test_a_fit_from_a_searched_start_shows_its_residuals_and_no_descent(tmp_path):
    t = np.linspace(0, 10, 30)
    table = pd.DataFrame({"t": t, "y": 3 * np.exp(-t / 2) + 0.05 * np.sin(7 * t)})
    path = gd.fit(table, "y", model="A*exp(-t/tau)").report(tmp_path / "decay.html")
    shown = re.findall(r'<img [^>]*alt="([^"]*)"', path.read_text("utf-8"))
    assert section(path, "explorer") is None
    assert len(shown) == 2 and "residual" in shown[1]


def test_separable_classes_are_explored_at_ordinary_rates(tmp_path):
    X = np.linspace(-2, 2, 10)[:, None]
    path = gd.minimize(gd.logistic(X, X[:, 0] > 0)).report(tmp_path / "separable.html")
    assert max(map(float, explorer_data(path)["sliders"][0])) < 100


def test_the_loss_panel_follows_a_diverging_run_as_it_plays(browser, diverged_page):
    with opened(browser, diverged_page) as page:
        page.locator("#time").fill("5")
        axes = page.evaluate("document.getElementById('losses').layout")
        assert axes["xaxis"]["range"][1] < 11 and axes["yaxis"]["range"][1] < 3
