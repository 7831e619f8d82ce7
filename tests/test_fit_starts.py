"""Formula fits with no start, or a poor one, against lmfit from a start near the truth.

Each formula takes seconds to compile, so a few are tried, once. GDLAB_DRAWS=20 tries them all on
twenty draws of the noise, of which one may fail.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gdlab as gd
from gdlab.verbs.fit import table_problem

DATA = Path(__file__).parent / "data"
DRAWS = int(os.environ.get("GDLAB_DRAWS", 1))
DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300], 3)
ALWAYS_TRIED = ["Michaelis-Menten", "sine", "Arrhenius", "three overlapping peaks"]
SINE = "A*sin(w*x + p) + C"


class Case(NamedTuple):
    formula: str
    x: np.ndarray
    truth: dict
    noise: float


def peaks(count):
    terms = (f"A{k}*exp(-(x - m{k})^2/(2*s{k}^2))" for k in range(1, count + 1))
    return " + ".join(terms) + " + C"


CURVES = {
    "decay": Case(
        "A*exp(-x/tau) + C", np.linspace(0, 600, 40), {"A": 1500, "tau": 120, "C": 200}, 25
    ),
    "two decays": Case(
        "A*exp(-k1*x) + B*exp(-k2*x)",
        np.linspace(0, 30, 120),
        {"A": 8, "k1": 1.2, "B": 3, "k2": 0.1},
        0.05,
    ),
    "Michaelis-Menten": Case(
        "Vmax*x/(Km + x)", np.geomspace(2e-6, 1e-3, 12), {"Vmax": 210, "Km": 6e-5}, 6
    ),
    "Hill": Case(
        "bottom + (top - bottom)/(1 + (x/IC50)^h)",
        DOSES,
        {"bottom": 5, "top": 100, "IC50": 8, "h": 1.1},
        3,
    ),
    "Lorentzian": Case(
        "A/(1 + ((x - m)/g)^2) + b*x + C",
        np.linspace(400, 700, 150),
        {"A": -40, "m": 589, "g": 6, "b": 0.05, "C": 70},
        1.5,
    ),
    "two peaks": Case(
        peaks(2),
        np.linspace(1500, 1800, 150),
        {"A1": 900, "m1": 1580, "s1": 12, "A2": 400, "m2": 1720, "s2": 20, "C": 50},
        15,
    ),
    "sine": Case(SINE, np.linspace(0, 58, 200), {"A": 2, "w": 1.3, "p": 0.7, "C": 5}, 1),
    "damped sine": Case(
        "A*exp(-x/tau)*cos(2*pi*x/T + p)",
        np.linspace(0, 0.02, 160),
        {"A": 3, "tau": 0.008, "T": 0.0023, "p": -0.5},
        0.15,
    ),
    "power law": Case("a*x^b + c", np.geomspace(1, 1e4, 30), {"a": 70, "b": -0.75, "c": 2}, 0.5),
    "Arrhenius": Case(
        "A*exp(-E/(8.314*x))", np.linspace(290, 350, 13), {"A": 2e11, "E": 75_000}, 0.01
    ),
    "three overlapping peaks": Case(
        peaks(3),
        np.linspace(0, 20, 150),
        {
            "A1": 5,
            "m1": 7,
            "s1": 1,
            "A2": 8,
            "m2": 9.6,
            "s2": 1.1,
            "A3": 4,
            "m3": 12.4,
            "s3": 1.3,
            "C": 1,
        },
        0.15,
    ),
}


def values(formula, **names):
    functions = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "pi": np.pi}
    return eval(formula.replace("^", "**"), functions | names)


def drawn(case, seed):
    noise = np.random.default_rng(seed).normal(0, case.noise, len(case.x))
    return {"x": case.x, "y": values(case.formula, x=case.x, **case.truth) + noise}


def by_lmfit(case, table, start, weights=1):
    import lmfit

    def residuals(parameters):
        return weights**0.5 * (
            values(case.formula, x=case.x, **parameters.valuesdict()) - table["y"]
        )

    return lmfit.minimize(
        residuals, lmfit.create_params(**start), xtol=1e-13, ftol=1e-13, epsfcn=1e-14
    )


def lmfit_errors(result):
    return {name: parameter.stderr for name, parameter in result.params.items()}


@pytest.mark.parametrize("name", CURVES if DRAWS > 1 else ALWAYS_TRIED)
def test_common_curves_need_no_start_and_have_lmfits_errors(name):
    case, failures = CURVES[name], []
    for seed in range(DRAWS):
        table = drawn(case, seed)
        fit, peer = gd.fit(table, "y", model=case.formula), by_lmfit(case, table, case.truth)
        if not (fit.usable and fit.loss * len(case.x) <= peer.chisqr * (1 + 1e-6)):
            failures.append(seed)
            continue
        # Peaks may come in another order, so lmfit's errors are taken at the same point.
        there = by_lmfit(case, table, fit.coefficients.to_dict())
        assert fit.stderr.to_dict() == pytest.approx(lmfit_errors(there), rel=1e-4)
    assert len(failures) <= DRAWS // 20, failures


def test_weights_and_a_fixed_parameter_agree_with_lmfit():
    case, weights = CURVES["decay"], np.linspace(1, 9, 40)
    table = drawn(case, 0) | {"w": weights}
    fit = gd.fit(table, "y", model=case.formula, weights="w", fixed={"C": 190})
    peer = by_lmfit(case, table, case.truth | {"C": {"value": 190, "vary": False}}, weights)
    assert fit.coefficients.to_dict() == pytest.approx(peer.params.valuesdict(), rel=1e-6)
    assert fit.stderr.to_dict() == pytest.approx(
        lmfit_errors(peer) | {"C": np.nan}, 1e-4, nan_ok=True
    )
    assert fit.undetermined == []
    assert "fixed" in repr(fit)


def test_a_dose_of_zero_is_ordinary_data():
    fit = gd.fit(DATA / "dose-zero.csv", "y", model="bottom+(top-bottom)/(1+(c/IC50)^h)")
    assert fit.coefficients[["h", "IC50", "bottom"]].tolist() == pytest.approx(
        [0.907, 7.41, 6.29], 1e-3
    )
    assert fit.stderr.notna().all()


def test_a_stretched_exponential_fits_from_time_zero():
    fit = gd.fit(DATA / "decay.csv", "y", model="A*(1-exp(-(t/tau)^n))+C")
    assert (fit.status, fit.r2 > 0.99) == ("converged", True)


@pytest.mark.parametrize(
    ("formula", "loose", "phrase"),
    [
        ("A*B*exp(-t/tau)+C", ["A", "B"], "only the product A * B;"),
        ("A*exp(-(t-t0)/tau)+C", ["A", "t0"], "error: A, t0. Other values"),
    ],
)
def test_parameters_that_the_rows_cannot_tell_apart_are_named(formula, loose, phrase):
    fit = gd.fit(DATA / "decay.csv", "y", model=formula)
    plain = gd.fit(DATA / "decay.csv", "y", model="A*exp(-t/tau)+C")
    assert fit.undetermined == loose == list(fit.stderr.index[fit.stderr.isna()])
    assert fit.stderr["tau"] == pytest.approx(plain.stderr["tau"])
    assert phrase in repr(fit)


def test_two_peaks_are_found():
    fit = gd.fit(DATA / "two-peaks.csv", "y", model=peaks(2))
    assert sorted(fit.coefficients[["m1", "m2"]]) == pytest.approx([1580, 1720], abs=1)
    assert (fit.coefficients > 0).all()


def test_a_partial_start_is_completed_and_says_which_peak_is_which():
    for first, second in [(1580, 1720), (1720, 1580)]:
        fit = gd.fit(DATA / "two-peaks.csv", "y", model=peaks(2), start={"m1": first + 10})
        assert fit.coefficients[["m1", "m2"]].tolist() == pytest.approx([first, second], abs=1)


def test_the_rest_of_a_start_is_found():
    case = CURVES["Michaelis-Menten"]
    fit = gd.fit(drawn(case, 0), "y", model=case.formula, start={"Vmax": 200})
    assert fit.coefficients.to_dict() == pytest.approx(case.truth, rel=0.1)
    assert "The start of Km came from a search" in repr(fit)


def test_a_formula_that_did_not_converge_is_not_usable():
    start = {"A": 1000, "tau": 50, "C": 0}
    fit = gd.fit(DATA / "decay.csv", "y", model="A*exp(-t/tau)+C", start=start, steps=2)
    assert not fit.usable
    assert fit.stderr.isna().all()


def test_a_start_in_a_false_minimum_is_told_of_a_better_one():
    table = drawn(CURVES["sine"], 0)
    fit = gd.fit(table, "y", model=SINE, start={"A": 1, "w": 0.7, "p": 0, "C": 5})
    assert fit.r2 < 0.1
    assert fit.better_start == pytest.approx(CURVES["sine"].truth, abs=0.3)
    assert "Another start does far better" in repr(fit)
    assert fit.stderr.isna().all()
    again = gd.fit(table, "y", model=SINE, start=fit.better_start)
    assert (again.r2 > 0.6, again.better_start) == (True, None)


def test_a_name_in_another_case_is_a_column_only_if_it_is_no_use_as_a_parameter():
    t = np.arange(8.0)
    table = {"t": t, "A": t**2 % 5, "y": 2 * t + 1}
    fit = gd.fit(table, "y", model="a*t + b")
    assert fit.coefficients.to_dict() == pytest.approx({"a": 2, "b": 1})
    assert fit.summary().facts["columns"] == "t"
    assert "a is a parameter. For the column 'A'" in repr(fit)
    assert table_problem(table, "y", model="k*T + b").names == ["b", "k"]
    with pytest.raises(gd.InputError, match="Of a, T, which are columns"):
        gd.fit(table, "y", model="a*T + b")
