import math

import jax
import numpy as np
import pytest

import gdlab as gd
from gdlab.core.arrays import precision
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
        ("(x-1)^2 + (xy-2)^2", (X - 1) ** 2 + (X * Y - 2) ** 2),
        ("2xy + x^2y + 10^-3 x", 2 * X * Y + X**2 * Y + X / 1000),
        ("xe^x + ye^(-x)", X * math.exp(X) + Y * math.exp(-X)),
        ("e^x sin x + e^x(x - 1) + e²x", math.exp(X) * (math.sin(X) + X - 1) + math.e**2 * X),
        ("sin x cos y + sin 2x", math.sin(X) * math.cos(Y) + math.sin(2 * X)),
        ("sinx + xln(x) + cos pix", math.sin(X) + X * math.log(X) + math.cos(math.pi * X)),
        ("sin x^2 + sin x / x", math.sin(X**2) + math.sin(X) / X),
        ("sin^2(x) + 2cos²y + tan^3 x", math.sin(X) ** 2 + 2 * math.cos(Y) ** 2 + math.tan(X) ** 3),
        ("|y| + 2|x - 2||y| + ||y| - 1|", 0.25 + 0.25 + 0.75),
        ("ln|y| + |(2|y|) - x|^2", math.log(0.25) + 1),
        ("√x + 2√(x + 1) + ∛8/2", math.sqrt(X) + 2 * math.sqrt(X + 1) + 1),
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


@pytest.mark.parametrize(
    ("text", "known", "names"),
    [
        ("a exp(-t/tau) + u + 2 rate", [], "a rate t tau u"),
        ("xmax - x + x_y + x1x2 + x1 + x2 + `xy`", [], "x x1 x2 x_y xmax xy"),
        ("f(x, cx) = (x - cx)^2", [], "cx x"),
        ("Vmax S / (Km + S) + ke*(t - tc - te)", ["S", "t"], "ke Km S t tc te Vmax"),
    ],
)
def test_words_that_are_names_stay_names(text, known, names):
    assert Expression(text, known).variables == names.split()


def test_a_column_glued_to_a_parameter_is_questioned():
    with pytest.raises(gd.InputError, match=r"k\*t if"):
        Expression("A*exp(-kt)", known=["t"])


@pytest.mark.parametrize(
    ("text", "start", "fault", "end"),
    [
        ("x^2 + y^2", "x = 1, y = 1.5", "no slope", [0, 0]),
        ("x ln(x)", "x = 1", "undefined", 1 / math.e),
        ("x + 1/x", "x = 2", "undefined", 1),
    ],
)
def test_a_start_is_picked_where_zero_will_not_do(text, start, fault, end):
    problem = gd.formula(text)
    assert problem.start_note.endswith(f"{start}.") and fault in problem.start_note
    run = gd.minimize(problem, gd.SGD(0.2))
    assert run.status == "converged" and run.steps > 0
    np.testing.assert_allclose(run.x, end, atol=1e-6)
    assert problem.starting_at(run.x).start_note == ""


@pytest.mark.parametrize(
    ("text", "x0", "start"), [("x^2 - 4x", None, 0), ("x^2", 0, 0), ("|x|", None, 1)]
)
def test_zero_stays_the_start_if_it_descends_or_was_given(text, x0, start):
    problem = gd.formula(text, x0)
    assert (problem.x0, bool(problem.start_note)) == (start, start != 0)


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
        ("|x", r"expected '\|'"),
        ("|2|x| - 1|", r"write abs\(\)"),
        ("e^2x", r"e\^\(2\*x\) or e\^\(2\)\*x"),
        ("e^-xy", r"e\^\(-x\*y\) or e\^\(-x\)\*y"),
        ("x^1/2", r"x\^\(1/2\) or x\^\(1\)/2"),
        ("√2x", r"√\(2\*x\) or √\(2\)\*x"),
        ("sin x/2", r"sin\(x/2\) or sin\(x\)/2"),
        ("sin^-1(x)", r"arcsin\(x\) or sin\(x\)\^n"),
        ("(a-1)^2 + (ab-2)^2", r"a\*b if .* `ab`, in backticks"),
        ("(x1x2 - 1)^2", r"x1\*x2 if"),
        ("ax^2 + 1", r"a\*x if"),
        ("Ae^(-t)", r"A\*e if"),
        ("cost + t", r"cos\(t\) if"),
        ("x^2 + y^2 subject to x + y", "'subject' looks like a word"),
        ("minimize x^2", "'minimize' looks like a word"),
        ("x^2 + y^2 = 1", "no equation or constraint"),
        ("1/2x", "ambiguous"),
        ("sin + ", "found the end"),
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


MANY_TERMS = {
    "neighbours": "+".join(f"(x{i}-x{i + 1})^2" for i in range(1, 40)) + "+(x1-1)^2",
    "mixed": "+".join(f"{i}.5x{i}^2 - sin(x{i * 7 % 31 + 1})/{i} + x3" for i in range(1, 32)),
    "product": "1 - " + "*".join(f"cos(x{i}/sqrt({i}))" for i in range(1, 20)) + "/(2 + x1^2)",
    "shared": "+".join(f"(m*{i} + b - {i * i % 7})^2" for i in range(20)),
    "nested": "(" + "-".join(f"x{i}" for i in range(30, 0, -1)) + ")^2 + " + "+".join(["x1"] * 15),
}


@pytest.mark.parametrize("text", MANY_TERMS.values(), ids=MANY_TERMS)
def test_terms_that_are_worked_out_together_give_what_they_give_apart(text):
    problem, apart = gd.formula(text, 0.0), Expression(text)
    names = apart.variables
    x = np.random.default_rng(0).normal(size=len(names))
    with jax.enable_x64(True):
        loss, gradient = jax.value_and_grad(problem.loss)(x)
        expected, slopes = jax.value_and_grad(apart)(dict(zip(names, x, strict=True)))
    np.testing.assert_allclose(loss, expected, rtol=1e-12)
    np.testing.assert_allclose(gradient, [slopes[name] for name in names], rtol=1e-10)


def test_a_long_formula_has_a_short_program_and_a_short_name():
    problem = gd.formula("+".join(f"(x{i}-x{i + 1})^2" for i in range(1, 400)) + "+(x1-1)^2")
    assert len(jax.make_jaxpr(problem.loss)(problem.x0).eqns) < 30
    assert len(problem.name) < 200
    assert problem.name.endswith("(x399-x400)^2+(x1-1)^2")
