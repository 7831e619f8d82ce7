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
def opened(browser, path):
    """The page in a browser, which must log no error and request nothing but the file."""
    page, errors, requests = browser.new_page(offline=True), [], []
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
    assert "lr_too_high" in section(diverged_page, "diagnosis")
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
