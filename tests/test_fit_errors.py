"""Standard errors, intervals, weights and fixed coefficients, against statsmodels and NIST."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import gdlab as gd
from gdlab.verbs.fit import quantiles, table_problem

FEATURES = ["a", "b"]
NIST_DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "Wampler1": 5, "Longley": 1}


def rows(seed=0, count=80):
    random = np.random.default_rng(seed)
    a, b, w = (
        random.normal(2000, 30, count),
        random.normal(0, 0.01, count),
        random.integers(1, 6, count),
    )
    signal = (a - 2000) / 30 + 80 * b
    three = (np.outer(signal, [0, 1, -1]) + random.gumbel(size=(count, 3))).argmax(axis=1)
    y = 5 + signal + random.normal(size=count) / w**0.5
    two = (signal + random.logistic(size=count) > 0).astype(int)
    return pd.DataFrame({"a": a, "b": b, "w": w, "y": y, "two": two, "three": three})


def with_ones(table, features=FEATURES):
    return sm.add_constant(table[features])


def assert_agrees(fit, peer, terms=slice(None)):
    assert_allclose(fit.coefficients[terms], peer.params, rtol=1e-7)
    assert_allclose(fit.stderr[terms], peer.bse, rtol=1e-7)
    assert_allclose(fit.intervals(0.9).loc[terms], peer.conf_int(0.1), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("scale", [True, False])
def test_linear_agrees_with_statsmodels(weights, scale):
    table = rows()
    fit = gd.fit(table, "y", FEATURES, weights=weights, scale=scale)
    peer = sm.WLS(table.y, with_ones(table), table.w if weights else 1).fit()
    assert_agrees(fit, peer)
    assert fit.r2 == pytest.approx(peer.rsquared)
    assert_allclose(fit.band(table[FEATURES]).T, peer.get_prediction().conf_int(), rtol=1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
def test_logistic_agrees_with_statsmodels(weights):
    table = rows()
    fit = gd.fit(table, "two", FEATURES, "logistic", weights=weights)
    counts = table.w if weights else None
    peer = sm.GLM(table.two, with_ones(table), sm.families.Binomial(), freq_weights=counts)
    peer = peer.fit(tol=1e-14)
    assert_agrees(fit, peer)
    assert_allclose(fit.band(table[FEATURES]).T, peer.get_prediction().conf_int(), rtol=1e-6)


def test_three_classes_agree_with_statsmodels_on_repeated_rows():
    table = rows()
    fit = gd.fit(table, "three", FEATURES, "logistic", weights="w")
    repeated = table.loc[table.index.repeat(table.w)]
    peer = sm.MNLogit(repeated.three.to_numpy(), with_ones(repeated).to_numpy()).fit(disp=False)
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    errors = np.diag(centring @ peer.cov_params() @ centring.T) ** 0.5
    assert_allclose(fit.coefficients.T.to_numpy().ravel(), centring @ peer.params.T.ravel(), 1e-6)
    assert_allclose(fit.stderr.T.to_numpy().ravel(), errors, rtol=1e-6)
    assert_allclose(fit.intervals()["high"], fit.coefficients + 1.959964 * fit.stderr, rtol=1e-6)
    assert fit.undetermined == []


def test_a_fixed_coefficient_is_an_offset():
    table = rows()
    fit = gd.fit(table, "y", FEATURES, fixed={"b": 70})
    assert_agrees(
        fit, sm.OLS(table.y - 70 * table.b, with_ones(table, ["a"])).fit(), slice(None, "a")
    )
    assert (fit.coefficients["b"], np.isnan(fit.stderr["b"])) == (70, True)
    assert fit.predict({"a": 0, "b": 1}) == pytest.approx([fit.coefficients["intercept"] + 70])

    fit = gd.fit(table, "two", FEATURES, "logistic", fixed={"intercept": -60})
    peer = sm.Logit(table.two, table[FEATURES], offset=np.full(80, -60))
    peer = peer.fit([0.03, 80], disp=False)
    assert_agrees(fit, peer, FEATURES)


@pytest.mark.parametrize("name", NIST_DEGREES)
def test_nist_to_five_digits(reference_data, name):
    text = (reference_data / "nist-linear" / f"{name}.dat").read_text()
    y, *X = np.loadtxt(text.splitlines()[60:]).T
    powers = [x**k for x in X for k in range(1, NIST_DEGREES[name] + 1)]
    table = {"y": y} | {f"x{j}": column for j, column in enumerate(powers)}
    certified = np.array(re.findall(r"(?m)^\s*B\d+\s+\S+\s+(\S+)", text), float)
    # Wampler1 has no noise, so its certified errors are 0, beside coefficients of 1.
    errors = gd.fit(table, "y", intercept=name != "NoInt1").stderr
    assert_allclose(errors, certified, rtol=1e-6, atol=0 if certified.any() else 1e-6)


@pytest.mark.parametrize("freedom", [1, 2, 3, 10, 77, 10**4, 10**7, np.inf])
def test_quantiles_agree_with_scipy(freedom):
    from scipy import stats

    for level in (0.01, 0.68, 0.95, 0.9999):
        expected = stats.t.ppf((1 + level) / 2, freedom)
        assert quantiles.half_width(level, freedom) == pytest.approx(
            expected, rel=1e-4 if level > 0.99 else 1e-7
        )


def test_intervals_cover_the_truth_95_times_in_100():
    random, covered = np.random.default_rng(0), []
    for _ in range(120):  # So few rows that the normal's 1.96 would cover only 91%.
        X, w = random.normal(size=(16, 7)), random.uniform(0.1, 10, 16)
        table = (
            pd.DataFrame(X).add_prefix("x").assign(w=w, y=1 + X.sum(1) + random.normal(0, w**-0.5))
        )
        intervals = gd.fit(table, "y", weights="w").intervals()
        covered += list((intervals.low < 1) & (intervals.high > 1))
    assert 0.93 <= np.mean(covered) <= 0.97


def test_collinear_columns_get_no_error_and_the_others_keep_theirs():
    table = rows().assign(c=lambda t: 2 * t.a + 1)
    fit = gd.fit(table, "y", ["a", "b", "c"])
    assert fit.undetermined == ["intercept", "a", "c"]
    assert fit.stderr.dropna().to_dict() == pytest.approx(
        {"b": sm.OLS(table.y, with_ones(table)).fit().bse["b"]}
    )
    assert "Not determined, so without a standard error: intercept, a, c." in repr(fit)


@pytest.mark.parametrize(
    ("table", "keywords", "reason"),
    [
        (rows(), {"l2": 0.1}, "the penalty"),
        (rows(), {"optimizer": gd.SGD(0.01), "steps": 5}, "the fit did not converge"),
        (rows(count=3), {}, "no rows are left over"),
    ],
)
def test_no_error_is_made_up(table, keywords, reason):
    fit = gd.fit(table, "y", FEATURES, **keywords)
    assert fit.stderr.isna().all()
    assert fit.intervals().isna().all(axis=None)
    assert fit.band(table[FEATURES]) is None
    assert f"No standard errors: {reason}" in repr(fit)


def test_a_fixed_coefficient_survives_rescaling():
    raw, scaled = (table_problem(rows(), "y", FEATURES, fixed={"b": 70}, scale=s) for s in (0, 1))
    assert_allclose(raw.with_scale(True).optimum, scaled.optimum)


def test_rows_of_weight_zero_are_dropped_and_counted():
    table = rows().assign(w=lambda t: t.w - 1)
    fit, kept = gd.fit(table, "y", FEATURES, weights="w"), table[table.w > 0]
    assert_agrees(fit, sm.WLS(kept.y, with_ones(kept), kept.w).fit())
    assert (fit.rows_used, fit.dropped.rows.sum()) == (len(kept), 80 - len(kept))


def test_weights_go_with_their_rows_into_a_holdout():
    table = rows()
    fit = gd.fit(table, "y", FEATURES, weights="w", holdout=0.25)
    is_training = table.y.isin(fit.sample(60)[1])
    trained, held = table[is_training], table[~is_training]
    assert_agrees(fit, sm.WLS(trained.y, with_ones(trained), trained.w).fit())
    error = np.average((held.y - fit.predict(held)) ** 2, weights=held.w)
    assert [fit.validation["rmse"] ** 2, fit.run.validation_loss] == pytest.approx([error] * 2)


@pytest.mark.parametrize("model", ["linear", "mlp", "k * a + b"])
def test_a_fits_model_can_be_pickled(model):
    problem = table_problem(rows(), "y", FEATURES, model=model, l2=0.1)
    copy = pickle.loads(pickle.dumps(problem))
    assert copy.loss(copy.start(), *copy.data) == problem.loss(problem.start(), *problem.data)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": [1, 2]}, "name of a column"),
        ({"weights": "b"}, "must be 0 or more"),
        ({"fixed": ["a"]}, "gives values by name"),
        ({"fixed": {"a": np.nan}}, "not finite"),
        ({"fixed": {"aa": 1}}, "Did you mean 'a'"),
        ({"fixed": {"a": 1, "b": 1, "intercept": 0}}, "nothing to fit"),
        ({"fixed": {"a": 1}, "start": {"a": 2}}, "a is fixed"),
        ({"fixed": {"a": 1}, "model": "mlp"}, "takes no `fixed`"),
        ({"fixed": {"c": 1}, "model": "k * a"}, "parameter 'c'"),
    ],
)
def test_bad_input_names_the_cause(keywords, message):
    with pytest.raises(gd.InputError, match=message):
        gd.fit(rows(), "y", FEATURES, **keywords)


def test_a_level_is_a_share():
    with pytest.raises(gd.InputError, match="level must be"):
        gd.fit(rows(), "y", FEATURES).intervals(95)
