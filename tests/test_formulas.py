import math

import jax
import numpy as np
import pytest

import gdlab as gd
from gdlab.core.objective import precision
from gdlab.problems.parser import MOST_CHARACTERS, MOST_NESTING, Expression

X, Y = 1.5, -0.25


@pytest.fixture(autouse=True)
def float64():
    with precision(np.float64):
        yield


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x^2 - 4x + 5", X**2 - 4 * X + 5),
        ("x**2 - 4*x + 5", X**2 - 4 * X + 5),
        ("x² − 4·x + 5", X**2 - 4 * X + 5),
        ("f(x, y) = x y", X * Y),
        ("x⁻¹ + y¹²", 1 / X + Y**12),
        ("-x^2", -(X**2)),
        ("2^-x", 2**-X),
        ("2^x^2", 2 ** (X**2)),
        ("2x^2", 2 * X**2),
        ("x - y - 1", X - Y - 1),
        ("x / y / 2", X / Y / 2),
        ("(x + 1)(y - 1)", (X + 1) * (Y - 1)),
        ("x(y + 1)", X * (Y + 1)),
        ("x^2 + 3xy + y^2", X**2 + 3 * X * Y + Y**2),
        ("y^3", Y**3),
        ("1e-3x + .5 + 2.", 1e-3 * X + 2.5),
        ("2pi x + π", 2 * math.pi * X + math.pi),
        ("e^x + 2e", math.exp(X) + 2 * math.e),
        ("SIN(x)cos(y) + ln(x)", math.sin(X) * math.cos(Y) + math.log(X)),
        ("max(x, y) + abs(y) + sqrt(4)", X + abs(Y) + 2),
        ("atan2(y, x) + arctan(x)", math.atan2(Y, X) + math.atan(X)),
        ("x + 2^3 + 1/4 + relu(2) + erf(1)", X + 10.25 + math.erf(1)),
    ],
)
def test_value(text, expected):
    assert Expression(text)({"x": X, "y": Y}) == pytest.approx(expected, rel=1e-14)


def test_whole_powers_are_smooth_at_zero():
    square = Expression("x^2")
    assert jax.grad(jax.grad(lambda x: square({"x": x})))(0.0) == 2


def test_variables_are_in_alphabetical_order():
    assert Expression("x10 + x2 + B + a + `net pay`").variables == [
        "a",
        "B",
        "net pay",
        "x2",
        "x10",
    ]


def test_known_names_are_variables():
    expression = Expression("e + max + ab + a + b", known=["e", "max", "ab"])
    assert expression.variables == ["a", "ab", "b", "e", "max"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found the end"),
        ("x +", "found the end"),
        ("(x + 1", r"expected '\)'"),
        ("x + 1)", "expected an operator"),
        ("x 2", "expected an operator"),
        ("1,5 x", "decimals with a point"),
        ("|x|", r"abs\(x\)"),
        ("1/2x", "ambiguous"),
        ("sin x", r"'\(' after sin"),
        ("max(x)", "two arguments"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("x⁻", "expected a number"),
        ("x²⁻", "expected a number"),
        ("2 + 2", "no variable"),
        (42, "must be text"),
    ],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(gd.InputError, match=message):
        gd.formula(text)


@pytest.mark.parametrize(
    "text",
    ["open('{}', 'w')", "__import__('os').mkdir('{}')", "x; open('{}', 'w')", "x.real", "x[0]"],
)
def test_python_is_never_executed(text, tmp_path):
    with pytest.raises(gd.InputError):
        gd.formula(text.format(tmp_path / "made"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrap", ["({})", "-{}", "sin({})", "x^{}"])
def test_nesting_has_a_limit(wrap):
    text = "x"
    for _ in range(MOST_NESTING - 1):
        text = wrap.format(text)
    assert np.isfinite(Expression(text)({"x": 1.0}))
    with pytest.raises(gd.InputError, match="nested"):
        Expression(wrap.format(text))


def test_length_has_a_limit():
    terms = MOST_CHARACTERS // 2
    assert Expression("+".join("x" * terms))({"x": 1.0}) == terms
    with pytest.raises(gd.InputError, match="longer than"):
        Expression("+".join("x" * (terms + 1)))


def test_huge_constants_overflow_quietly():
    assert Expression("x + 9^9^9^9")({"x": 1.0}) == np.inf
    assert Expression("x + 1/0")({"x": 1.0}) == np.inf


@pytest.mark.parametrize("x0", [[3, 1], {"y": 1, "x": 3}])
def test_start_by_order_or_by_name(x0):
    problem = gd.formula("y - x^2", x0=x0)
    flat = problem.flat_starts([0])[0]
    assert problem.evaluate(flat, ()) == -8
    assert {problem.label(i): value for i, value in enumerate(flat)} == {"x": 3, "y": 1}


def test_one_number_starts_every_variable():
    assert gd.formula("a + b + c", x0=2).flat_starts([0]).tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(
    ("x0", "message"),
    [
        ([1, 2, 3], "3 numbers, but there are 2: rate, size"),
        ({"rate": 1}, "no value for size"),
        ({"rate": 1, "sise": 2}, "Did you mean 'size'"),
        ([1, np.nan], "not finite"),
        ("far", "numbers only"),
    ],
)
def test_bad_starts(x0, message):
    with pytest.raises(gd.InputError, match=message):
        gd.formula("rate * size", x0=x0)


@pytest.mark.parametrize("power", [0.5, 1.5])
@pytest.mark.parametrize(
    ("text", "at_zero"),
    [
        ("a / (1 + (t/k)^h)", "a"),
        ("a / (1 + (k/t)^h)", "0 a"),
        ("a (1 - exp(-t/k))^h + k", "k"),
        ("sqrt(k t + a t^h) + sqrt(a + t^h)", "sqrt(a)"),
    ],
)
def test_a_zero_in_the_data_under_a_fitted_power_is_ordinary(text, at_zero, power):
    def derivatives(formula, t):
        def total(p):
            return (Expression(formula)({"a": p[0], "k": p[1], "h": p[2], "t": t}) ** 2).sum()

        orders = [total, jax.grad(total), jax.jacfwd(total), jax.hessian(total)]
        return jax.jit(lambda p: [order(p) for order in orders])(np.array([3.0, 2.0, power]))

    both = derivatives(text, np.array([0.0, 1.5]))
    parts = derivatives(at_zero, 0.0), derivatives(text, 1.5)
    for found, zero, other in zip(both, *parts, strict=True):
        np.testing.assert_allclose(found, zero + other, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("t", [0.0, np.zeros(2)])
@pytest.mark.parametrize("text", ["(x - t)^0.5", "-((x - t)^2)^0.25", "sqrt(x + t)"])
def test_a_variable_at_zero_under_a_root_gets_no_false_slope(text, t):
    assert not np.isfinite(jax.grad(lambda x: Expression(text)({"x": x, "t": t}).sum())(0.0))
