"""Every optimizer and wrapper of Optax's, held to a plain loop written from Optax's docs."""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import gdlab as gd

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(24, 3)), RANDOM.normal(size=(24, 2))
START = {"w": RANDOM.normal(size=(3, 2)), "b": RANDOM.normal(size=2)}
DECAY = optax.exponential_decay(0.1, 4, 0.5)


def loss(params, X, y):
    return jnp.mean((jnp.tanh(X @ params["w"]) + params["b"] - y) ** 2)


PROBLEM = gd.Problem(loss, START, data=(X, Y))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def plain_loop(optimizer, batches, extras=None, wrap=None, point=None, scored=None, X=X):
    """The parameters after a step on each batch of rows."""

    def step(carry, rows):
        params, state = carry
        function = lambda params: loss(params, jnp.asarray(X)[rows], jnp.asarray(Y)[rows])  # noqa: E731
        value, gradient = jax.value_and_grad(function)(point(params) if point else params)
        more = extras(function, value, gradient) if extras else {}
        updates, state = optimizer.update(gradient, state, params, **more)
        return (optax.apply_updates(params, updates), state), None

    params = jax.tree.map(jnp.asarray, START)
    params = wrap(params) if wrap else params
    params, state = jax.lax.scan(step, (params, optimizer.init(params)), np.array(batches))[0]
    return scored(state, params) if scored else params


def assert_as_plain(ours, theirs, steps=9, batch_size=8, problem=PROBLEM, **loop):
    run = gd.minimize(problem, ours, steps=steps, batch_size=batch_size)
    batches = [run.job.batch(step) if batch_size else np.arange(24) for step in range(steps)]
    expected = plain_loop(theirs, batches, **loop)
    assert (run.status, run.steps) == ("unfinished", steps)
    for name in START:
        np.testing.assert_allclose(run.x[name], expected[name], rtol=1e-6, atol=1e-9)
    return run, expected


def factories():
    for module in (optax, contrib):
        for name, value in vars(module).items():
            is_factory = inspect.isfunction(value) and not name.startswith(("_", "scale_by"))
            if is_factory and "learning_rate" in inspect.signature(value).parameters:
                yield name, value


FACTORIES = dict(factories()) | {"polyak_sgd": optax.polyak_sgd}
del FACTORIES["dpsgd"], FACTORIES["schedule_free"]
VALUE = {"extras": lambda f, value, g: {"value": value}}
SEARCH = {"extras": lambda f, value, g: {"value": value, "grad": g, "value_fn": f}}
FREE = {"scored": contrib.schedule_free_eval_params}
LOOPS = {
    "lbfgs": SEARCH, "polyak_sgd": VALUE, "momo": VALUE, "momo_adam": VALUE,
    "sophia": {"extras": lambda f, value, g: {"obj_fn": f}},
    "schedule_free_sgd": FREE, "schedule_free_adamw": FREE,
}  # fmt: skip


@pytest.mark.parametrize("name", FACTORIES)
def test_every_factory_steps_as_in_a_plain_loop(name):
    factory, loop = FACTORIES[name], LOOPS.get(name, {})
    keywords = {} if name == "polyak_sgd" else {"learning_rate": 0.05}
    keywords |= {"key": 0} if name == "noisy_sgd" else {}
    with jax.disable_jit():  # Three steps take less time than compiling them.
        run = gd.unroll(PROBLEM, gd.from_optax(factory, **keywords), steps=3)
        expected = plain_loop(factory(**keywords), [np.arange(24)] * 3, **loop)
    np.testing.assert_allclose(run.x["w"], expected["w"], rtol=1e-7)


def sam(**keywords):
    adversary = optax.chain(contrib.normalize(), optax.sgd(0.05))
    return contrib.sam(optax.adam(0.1), adversary, **keywords)


LOOKAHEAD = {
    "wrap": optax.LookaheadParams.init_synced,
    "point": lambda params: params.fast,
    "scored": lambda state, params: params.slow,
}
GRADIENT = {"extras": lambda f, value, g: {"grad_fn": lambda params, _: jax.grad(f)(params)}}
WRAPPERS = {
    "MultiSteps": (optax.MultiSteps(optax.adam(DECAY), 3), {}),
    "lookahead": (optax.lookahead(optax.adam(0.1), 4, 0.5), LOOKAHEAD),
    "sam": (sam(sync_period=3), {}),
    "opaque sam": (sam(opaque_mode=True), GRADIENT),
    "schedule_free": (contrib.schedule_free(optax.sgd(DECAY), DECAY), FREE),
    "chained schedule_free": (
        optax.chain(optax.clip(0.1), contrib.schedule_free_adamw(0.1)),
        {"scored": lambda state, params: contrib.schedule_free_eval_params(state[1], params)},
    ),
    "reduce_on_plateau": (optax.chain(optax.sgd(0.5), contrib.reduce_on_plateau(0.5, 1)), VALUE),
    "mechanize": (contrib.mechanize(optax.flatten(optax.adam(1.0))), {}),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_runs_and_is_scored_as_its_docs_say(name):
    optimizer, loop = WRAPPERS[name]
    run, expected = assert_as_plain(optimizer, optimizer, **loop)
    assert run.loss == pytest.approx(float(loss(expected, X, Y)), rel=1e-6)


@pytest.mark.parametrize("name", ["lookahead", "sam", "schedule_free"])
def test_a_run_with_two_points_resumes_exactly(name):
    optimizer = WRAPPERS[name][0]
    whole, first = (gd.minimize(PROBLEM, optimizer, steps=n, batch_size=8) for n in (9, 5))
    np.testing.assert_array_equal(first.resume(4).x["w"], whole.x["w"])


def test_sam_is_never_scored_at_its_adversarys_point():
    ends = [gd.minimize(PROBLEM, WRAPPERS["sam"][0], steps=n, batch_size=8).x["w"] for n in (3, 5)]
    np.testing.assert_array_equal(*ends)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.apply_every(64), optax.sgd(0.001)),
        optax.conditionally_mask(optax.sgd(0.01), lambda step: (step > 70) & (step < 100)),
    ],
)
def test_an_optimizer_that_pauses_has_not_stalled(optimizer):
    assert_as_plain(optimizer, optimizer, steps=255, batch_size=None)


@pytest.mark.parametrize(
    "optimizer",
    [optax.apply_if_finite(optax.adam(0.1), 5), optax.chain(optax.zero_nans(), optax.sgd(0.1))],
)
def test_a_batch_that_is_not_finite_is_skipped_if_the_optimizer_skips_it(optimizer):
    holed = np.where(np.arange(24)[:, None] == 5, np.nan, X)
    problem = gd.Problem(loss, START, data=(holed, Y))
    assert_as_plain(optimizer, optimizer, problem=problem, X=holed)
    assert gd.minimize(problem, optax.adam(0.1), steps=9, batch_size=8).status == "diverged"
    gives_up = optax.apply_if_finite(optax.adam(0.1), 0)
    assert gd.minimize(problem, gives_up, steps=9, batch_size=8).status == "diverged"


INJECTED = optax.inject_hyperparams(optax.adam)


def accumulating(learning_rate):
    return optax.MultiSteps(optax.adam(learning_rate), 3)


def by_hand(learning_rate):
    return optax.chain(optax.scale_by_adam(), optax.scale(-learning_rate))


@pytest.mark.parametrize(
    ("factory", "keywords", "theirs"),
    [
        (INJECTED, {"learning_rate": DECAY}, INJECTED(DECAY)),
        (INJECTED, {"learning_rate": 2.0, "lr_scale": DECAY}, INJECTED(lambda n: 2 * DECAY(n))),
        (accumulating, {"learning_rate": DECAY}, accumulating(DECAY)),
        (by_hand, {"learning_rate": DECAY}, optax.adam(DECAY)),
        (
            optax.rprop,
            {"learning_rate": 0.5, "lr_scale": DECAY},
            optax.chain(optax.rprop(0.5), optax.scale_by_schedule(DECAY)),
        ),
    ],
)
def test_a_schedule_is_never_lost(factory, keywords, theirs):
    assert_as_plain(gd.from_optax(factory, **keywords), theirs)


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [
        (contrib.dpsgd(0.1, 1.0, 0.1, 0), "dpsgd"),
        (optax.chain(contrib.differentially_private_aggregate(1, 1, 0), optax.adam(1)), "private"),
        (gd.from_optax(optax.rprop, learning_rate=DECAY), "rprop takes no schedule"),
    ],
)
def test_what_cannot_run_is_refused_by_name(optimizer, name):
    with pytest.raises(gd.InputError, match=name):
        gd.minimize(PROBLEM, optimizer, steps=2)


def test_a_schedule_free_method_is_swept_and_converges():
    free = gd.from_optax(contrib.schedule_free_sgd, learning_rate=[0.1, 0.3])
    swept = gd.sweep(gd.problems.parabola(), free, steps=3000)
    assert list(swept.table.status) == ["converged"] * 2
    assert pickle.loads(pickle.dumps(swept.best)).x == pytest.approx(2)


def explained(optimizer):
    problem = gd.problems.quadratic(condition_number=10)
    return gd.explain(problem, at=gd.minimize(problem, optimizer, steps=20)).adaptive


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamax(0.01),
        optax.lamb(0.01),
        optax.nadam(0.01),
        optax.chain(optax.rmsprop(0.01), optax.trace(0.9)),
        gd.from_optax(lambda learning_rate: optax.radam(learning_rate), learning_rate=0.01),
    ],
)
def test_a_relative_of_adam_does_not_get_adams_edge(optimizer):
    assert explained(optimizer) is None


def test_a_chain_gets_the_edge_of_its_own_settings():
    def chain(learning_rate):
        return optax.chain(optax.clip(1e3), optax.adam(learning_rate, b1=0.5, b2=0.9))

    expected = explained(gd.Adam(0.01, b1=0.5, b2=0.9)).max_lr
    for optimizer in (
        chain(0.01),
        gd.from_optax(lambda learning_rate: chain(learning_rate), lr=0.01),
    ):
        assert explained(optimizer).max_lr == pytest.approx(expected, rel=1e-6)


def test_a_diffrax_solve_runs_with_its_default_adjoint():
    diffrax = pytest.importorskip("diffrax")

    def misfit(rate):
        """Two of Euler's steps multiply y by (1 - rate / 2)²."""
        term = diffrax.ODETerm(lambda t, y, k: -k * y)
        solved = diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.5, 1.0, rate, max_steps=2)
        return (solved.ys[0] - 0.25) ** 2

    run = gd.minimize(gd.Problem(misfit, 0.2), gd.SGD(1.5))
    assert run.status == "converged" and run.x == pytest.approx(1)


def test_a_gradient_with_no_derivative_gets_its_curvature_from_differences():
    def slope(x, weight):
        """JAX has no reverse mode for such a loop."""
        return (weight * jax.lax.while_loop(jnp.isnan, lambda _: jnp.sinh(x), x * jnp.nan),)

    cosh = jax.custom_vjp(lambda x: jnp.cosh(x))
    cosh.defvjp(lambda x: (jnp.cosh(x), x), slope)
    problem = gd.Problem(lambda x: 3 * cosh(x - 2), 0.0)
    run = gd.minimize(problem)
    assert run.status == "converged" and run.x == pytest.approx(2)
    assert gd.explain(problem, at=run).max_lr == pytest.approx(2 / 3)
