"""A fit's band, its residuals, its axes and its held-out rows."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import gdlab as gd


def drawn(fit, kind="fit"):
    ax = fit.plot(kind, Figure().subplots())
    ax.figure.draw_without_rendering()
    return ax


def labelled(ax, label):
    return next(artist for artist in ax.collections if artist.get_label() == label)


def line(x):
    return {"x": x, "y": 2 * x + np.random.default_rng(0).normal(size=len(x))}


def test_the_band_is_drawn_only_where_there_are_errors():
    table = line(np.arange(20.0))
    fit = gd.fit(table, "y")
    corners = labelled(drawn(fit), "95% confidence band").get_paths()[0].vertices
    at_zero = corners[corners[:, 0] == 0, 1]
    assert [at_zero.min(), at_zero.max()] == pytest.approx(
        fit.intervals().loc["intercept"].tolist()
    )
    assert [artist.get_label() for artist in drawn(gd.fit(table, "y", l2=1)).collections] == [
        "data"
    ]


def test_residuals_are_what_the_model_leaves():
    table = line(np.arange(20.0))
    fit = gd.fit(table, "y")
    x, left = labelled(drawn(fit, "residuals"), "data").get_offsets().T
    np.testing.assert_allclose([x, left], [table["x"], table["y"] - fit.predict(table)])


@pytest.mark.parametrize("kind", ["fit", "residuals"])
@pytest.mark.parametrize(
    ("x", "scale"),
    [
        (np.geomspace(0.01, 1000, 20), "log"),
        (np.append(0, np.geomspace(0.01, 1000, 19)), "symlog"),
        (np.linspace(0.01, 1000, 20), "linear"),
    ],
)
def test_five_decades_get_a_logarithmic_axis(x, scale, kind):
    ax = drawn(gd.fit(line(x), "y"), kind)
    assert ax.get_xscale() == scale
    assert ax.get_xlim()[0] < x.min() < x.max() < ax.get_xlim()[1]


def test_a_holdout_is_shown_and_labelled():
    fit = gd.fit(line(np.arange(20.0)), "y", holdout=0.25)
    ax = drawn(fit)
    assert f"R² {fit.validation['r2']:.4g} on held-out rows" in ax.get_title()
    assert len(labelled(ax, "held-out rows").get_offsets()) == 5
    assert len(labelled(drawn(fit, "residuals"), "training rows").get_offsets()) == 15


def test_the_confusion_matrix_counts_held_out_rows():
    X = np.random.default_rng(0).normal(size=(4, 60))
    table = {"a": X[0], "b": X[1], "c": X[2], "y": X[0] + X[3] > 0}
    fit = gd.fit(table, "y", model="logistic", holdout=0.25, optimizer=gd.SGD(1.0), steps=5)
    ax = drawn(fit)
    assert ax.images[0].get_array().sum() == 15
    assert "on held-out rows" in ax.get_title()
