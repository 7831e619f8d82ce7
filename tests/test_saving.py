import functools
import inspect
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdlab as gd
from gdlab import cli
from gdlab.saving import archive, optimizers, schedules
from gdlab.saving.results import Saved

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 3)).astype("float32")
Y = np.tanh(X @ np.float32([1, -2, 0.5]))
SHOPS = pd.DataFrame({
    "size": X[:, 0].astype(float),
    "town": np.array(["Ávila", "Bonn", "Lyon"])[np.arange(90) % 3],
    "age": [f"{10 + value:.2f}".replace(".", ",") for value in X[:-1, 1]] + ["?"],
    "sales": 3 + X[:, 0] + X[:, 1] ** 2.0,
    "busy": np.where(X[:, 0] + 2 * X[:, 2] > 0, "yes", "no"),
    "grade": np.digitize(X[:, 2] + X[:, 1], [-0.5, 0.5]) * 10,
})  # fmt: skip
NEW = pd.DataFrame({
    "age": ["9,5", "?", "11,25", "10", "old"],
    "town": ["bonn", "Bonn", "Oslo", "Lyon", "Ávila"],
    "size": [0.5, 1.0, -1.0, 2.0, None],
})  # fmt: skip


def loss(params, X, y):
    return jnp.mean((jnp.tanh(X @ params["w"]) * params["scale"][0] - y) ** 2)


def network(y=Y, **keywords):
    x0 = {"w": np.full(3, 0.1, "float32"), "scale": (np.float32(1),)}
    return gd.Problem(loss, x0, data=(X, y), **keywords)


def mixed():
    def noisy(p, X, y, key):
        kept = jax.random.bernoulli(key, 0.9, X.shape)
        return jnp.mean(((X * kept) @ p["w"] * jnp.abs(p["z"] - 1j).sum() + p["b"] - y) ** 2)

    x0 = {"w": jnp.ones(3, jnp.bfloat16), "z": np.complex64([0.3]), "b": np.float32(0), "n": True}
    return gd.Problem(noisy, x0, data=(X, Y), validation=(X[:9], Y[:9]))


def stateful(start=0.0):
    def centred(params, X, y, model_state, train):
        mean = X.mean(axis=0) if train else model_state["mean"]
        value, state = loss(params, X - mean, y), {"mean": 0.9 * model_state["mean"] + 0.1 * mean}
        return value, {"root": jnp.sqrt(value), "model_state": state}

    state = {"mean": np.full(3, start, "float32")}
    return gd.Problem(centred, network().x0, (X, Y), (X[:9], Y[:9]), model_state=state)


class Signs(gd.Optimizer):
    lr: float

    def init(self, x):
        return jnp.zeros_like(x)

    def update(self, x, gradient, state, step):
        state = 0.9 * state + gradient
        return x - self.lr * jnp.sign(state), state


def chain(rate=0.01):
    return optax.chain(optax.clip(1.0), optax.add_noise(1e-4, 0.5, 0), optax.adam(rate))


def resumable():
    """By name: a problem, an optimizer, whether it must be given again, and keywords."""
    cosine = optax.warmup_cosine_decay_schedule(0.0, 0.05, 10, 140)
    adamw = gd.from_optax(optax.adamw, learning_rate=cosine, mu_dtype=jnp.bfloat16)
    return {
        "mixed": (mixed(), gd.Adam(0.01, clip=1.0), False, {"batch_size": 16, "seed": 3}),
        "optax": (network(), adamw, False, {"batch_size": 32}),
        "default": (gd.problems.rosenbrock(), None, False, {"early_stop": False}),
        "chain": (stateful(), chain(), True, {"batch_size": 32}),
    }


def same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for one, other in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert np.asarray(one).dtype == np.asarray(other).dtype
        assert np.asarray(one).tobytes() == np.asarray(other).tobytes()


def assert_same_attributes(loaded, result):
    assert isinstance(loaded, type(result))
    assert repr(loaded) == repr(result)
    for name in result.fields:
        new, old = getattr(loaded, name), getattr(result, name)
        new, old = (new(), old()) if name == "intervals" else (new, old)
        if isinstance(old, pd.DataFrame):
            pd.testing.assert_frame_equal(new, old, check_exact=True)
        elif isinstance(old, pd.Series):
            pd.testing.assert_series_equal(new, old, check_exact=True)
        elif isinstance(old, gd.Run):
            same(new.x, old.x)
            assert (new.status, new.steps, new.loss) == (old.status, old.steps, old.loss)
        elif name in ("x", "path", "path_steps", "model_state"):
            same(new, old)
        else:
            assert repr(new) == repr(old), name


def assert_draws(result, kinds):
    assert result.kinds[: len(kinds)] == kinds
    for kind in kinds:
        assert result.plot(kind).lines
    plt.close("all")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def run():
    return gd.minimize(network(), gd.Adam(0.01), steps=20, batch_size=32)


def test_70_steps_saved_and_resumed_in_another_process_are_140():
    for name, (problem, optimizer, _, how) in resumable().items():
        gd.minimize(problem, optimizer, steps=70, **how).save(f"{name}.gdlab")
    script = f"""
import runpy, gdlab as gd
for name, (problem, optimizer, is_own, _) in runpy.run_path({__file__!r})["resumable"]().items():
    run = gd.load(name + ".gdlab", problem, optimizer=optimizer if is_own else None)
    run.resume(70).save(name + ".gdlab")
"""
    environment = os.environ | {"PYTHONPATH": str(Path(gd.__file__).parent.parent)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    for name, (problem, optimizer, _, how) in resumable().items():
        whole, halves = gd.minimize(problem, optimizer, steps=140, **how), gd.load(f"{name}.gdlab")
        assert halves.steps == whole.steps == 140
        same(halves.x, whole.x)
        same(halves.path, whole.path)
        same(halves.model_state, whole.model_state)
        assert (halves.metrics, halves.loss) == (whole.metrics, whole.loss)
        pd.testing.assert_frame_equal(halves.history, whole.history, check_exact=True)


def test_a_run_without_its_problem_has_its_numbers_and_says_what_it_lacks(run):
    loaded = gd.load(run.save("run.gdlab"))
    assert_same_attributes(loaded, run)
    assert_same_attributes(pickle.loads(pickle.dumps(loaded)), run)
    assert_same_attributes(gd.load(loaded.save("again.gdlab")), run)
    assert_draws(loaded, ["loss", "gradient"])
    assert "gd.load(" in loaded.report("run.html").read_text(encoding="utf-8")
    for needs_loss in (
        lambda: loaded.resume(5),
        lambda: loaded.diagnose(),
        lambda: loaded.plot("path"),
    ):
        with pytest.raises(gd.InputError, match=r"gd.load\('run.gdlab', problem\)"):
            needs_loss()
    same(loaded.resume(5, problem=network()).x, run.resume(5).x)


def test_with_its_problem_a_run_is_the_original_again(run):
    elsewhere = network().starting_at([5, 5, 5, 5])
    loaded = gd.load(run.save("run.gdlab"), elsewhere)
    assert type(loaded) is gd.Run
    assert_same_attributes(loaded, run)
    assert loaded.walkthrough(2).equals(run.walkthrough(2))


def test_a_model_with_state_and_patience():
    how = {"steps": 200, "batch_size": 32, "patience": 10}
    runs = gd.sweep(stateful(), gd.SGD([0.1, 3.0]), **how)
    same(gd.load(runs.save("runs.gdlab"))[1].model_state, runs[1].model_state)
    assert gd.load("runs.gdlab")[1].metrics == runs[1].metrics
    run = gd.minimize(stateful(), gd.SGD(3.0), **how)
    assert run.status == "stopped"
    assert_same_attributes(gd.load(run.save("run.gdlab")), run)
    loaded = gd.load("run.gdlab", stateful(start=5.0))
    assert_same_attributes(loaded, run)
    assert_same_attributes(loaded.resume(30, patience=50), run.resume(30, patience=50))
    assert loaded.walkthrough(2).equals(run.walkthrough(2))


def test_an_nnx_module_resumes_with_its_statistics_and_its_random_stream():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)

    def problem(seed):
        rngs = nnx.Rngs(seed)
        layers = (
            nnx.BatchNorm(3, rngs=rngs),
            nnx.Dropout(0.1, rngs=rngs),
            nnx.Linear(3, 1, rngs=rngs),
        )
        return gd.Problem(
            lambda m, X, y: jnp.mean((m(X)[:, 0] - y) ** 2), nnx.Sequential(*layers), (X, Y)
        )

    run = gd.minimize(problem(0), gd.SGD(0.1), steps=5, batch_size=30)
    kernel = gd.load(run.save("run.gdlab")).x["layers"][2]["kernel"]
    assert_array_equal(kernel, run.x.layers[2].kernel[...])
    later, expected = gd.load("run.gdlab", problem(1)).resume(5), run.resume(5)
    assert later.loss == expected.loss
    assert_array_equal(later.x.layers[0].mean[...], expected.x.layers[0].mean[...])


def test_rows_on_disk_or_from_a_function():
    def batch(seed, step):
        return X[step : step + 32], Y[step : step + 32]

    np.save("X.npy", np.tile(X, (200, 1)))
    on_disk = np.load("X.npy", mmap_mode="r"), np.tile(Y, 200)
    for data, how in [(batch, {}), (on_disk, {"batch_size": 32})]:
        problem = gd.Problem(loss, network().x0, data)
        run = gd.minimize(problem, gd.Adam(0.01), steps=5, **how)
        same(gd.load(run.save("run.gdlab"), problem).resume(5).x, run.resume(5).x)
        with pytest.raises(gd.InputError, match="it has 90 rows"):
            gd.load("run.gdlab", network())


def test_the_default_optimizer_on_batches_needs_nothing_more():
    run = gd.minimize(network(), steps=20, batch_size=32)
    same(gd.load(run.save("run.gdlab"), network()).resume(5).x, run.resume(5).x)


def test_a_module_comes_back_as_dicts_or_with_its_problem_as_itself():
    eqx = pytest.importorskip("equinox")
    model = eqx.nn.MLP(3, "scalar", 2, 1, key=jax.random.key(0))
    problem = gd.Problem(lambda m, X, y: jnp.mean((jax.vmap(m)(X) - y) ** 2), model, data=(X, Y))
    run = gd.minimize(problem, gd.SGD(0.1), steps=3, batch_size=30)
    run.save("run.gdlab")
    assert_array_equal(gd.load("run.gdlab").x["layers"][1]["weight"], run.x.layers[1].weight)
    assert gd.load("run.gdlab", problem).x(X[0]) == run.x(X[0])


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (gd.problems.parabola(), "parameter x, of shape"),
        (network().on_rows(np.arange(50)), "it has 50 rows, and the saved one 90 rows"),
        (network(Y[::-1]), "its loss at the start is"),
        (network(validation=(X, Y)), "validation rows"),
        (network(bounds=(0, None)), "bounds"),
        (stateful(), "another state"),
        ("x^2", "Expected a problem"),
    ],
)
def test_the_wrong_problem_is_refused(run, problem, message):
    run.save("run.gdlab")
    with pytest.raises(gd.InputError, match=message):
        gd.load("run.gdlab", problem)
    with pytest.raises(gd.InputError, match=message):
        gd.load("run.gdlab").resume(1, problem=problem)


@pytest.mark.parametrize(
    ("optimizer", "wrong"),
    [
        (Signs(0.01), [Signs(0.02), gd.SGD(0.01), gd.Momentum]),
        (gd.SGD(lambda step: 0.1 / (1 + step)), [gd.SGD(0.1), gd.SGD(lambda step: 0.1), gd.SGD]),
        (chain(), [chain(0.02), optax.sgd(0.01)]),
    ],
)
def test_code_of_ones_own_is_given_again_and_checked(optimizer, wrong):
    run = gd.minimize(network(), optimizer, steps=20, batch_size=32)
    waiting = gd.load(run.save("run.gdlab"), network())
    assert_same_attributes(waiting, run)
    with pytest.raises(gd.InputError, match=r"optimizer=\.\.\."):
        waiting.resume(5)
    same(waiting.resume(5, optimizer=optimizer).x, run.resume(5).x)
    for other in wrong:
        with pytest.raises(gd.InputError, match="saved"):
            gd.load("run.gdlab", network(), optimizer=other)


def test_a_climb_goes_on_uphill():
    hill = gd.formula("3 - (x - 1)^2", 0)
    run = gd.minimize(hill, gd.SGD(0.1), steps=3, maximize=True)
    loaded = gd.load(run.save("run.gdlab"))
    assert_same_attributes(loaded, run)
    assert_same_attributes(gd.load("run.gdlab", hill).resume(3), run.resume(3))
    assert loaded.plot("loss").get_ylabel() == run.plot("loss").get_ylabel() != "loss"
    plt.close("all")


def test_a_goal_is_given_again_or_dropped():
    def near(x):
        return abs(x - 2) < 0.1

    parabola = gd.problems.parabola()
    gd.minimize(parabola, gd.SGD(0.1), steps=2, until=near).save("run.gdlab")
    with pytest.raises(gd.InputError, match=r"until=\.\.\."):
        gd.load("run.gdlab", parabola).resume(500)
    assert gd.load("run.gdlab", parabola, until=near).resume(500).status == "reached"
    assert gd.load("run.gdlab", parabola).resume(500, until=None).status == "converged"


def test_known_schedules_are_stored_as_numbers_and_lookalikes_are_not():
    def cosine_decay_schedule(init_value, decay_steps):
        return lambda step: init_value / decay_steps

    lookalike = cosine_decay_schedule(1, 2)
    lookalike.__qualname__ = "cosine_decay_schedule.<locals>.schedule"
    assert schedules.described(lookalike) is None
    for schedule in [
        optax.linear_schedule(1, 0, 10),
        optax.warmup_exponential_decay_schedule(0, 1, 3, 10, 0.5, end_value=0.1),
        optax.piecewise_constant_schedule(1, {3: 0.1}),
        gd.SGD(1, lr_scale=optax.constant_schedule(2))
        .times(optax.linear_schedule(0, 1, 9))
        .lr_scale,
    ]:
        assert schedules.rebuilt(schedules.described(schedule))(7) == schedule(7)


def test_every_built_in_optimizer_is_known_by_name():
    classes = [getattr(gd.optimizers, name) for name in gd.optimizers.__all__]
    rules = {c.__name__ for c in classes if isinstance(c, type) and issubclass(c, gd.Optimizer)}
    assert rules - {"Optimizer", "FromOptax"} == set(optimizers.OWN)


def test_optaxs_factories_need_nothing_more():
    for name, factory in optimizers._makers("optax").items():
        takes_rate = "learning_rate" in inspect.signature(factory).parameters
        optimizer = gd.from_optax(factory, **{"learning_rate": 0.1} if takes_rate else {})
        loaded = optimizers.loaded(optimizers.described(optimizer))
        assert (loaded.source, loaded.settings) == (factory, optimizer.settings), name


def test_a_state_kept_leaf_by_leaf_resumes_where_the_engine_packs_it(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gdlab.execute.tiles.packs", lambda layout: False)
        gd.minimize(network(), gd.Adam(0.01), steps=20, batch_size=32).save("run.gdlab")
    assert_allclose(gd.load("run.gdlab", network()).resume(9).x["w"], run.resume(9).x["w"], 1e-5)


def test_a_sweep():
    problem, optimizer = gd.problems.himmelblau(), gd.Momentum([1e-3, 0.01, 1.0], [0.0, 0.5])
    runs = gd.sweep(problem, optimizer, starts=[[0, 0], [-1, 1]], steps=200, record_every=20)
    loaded, revived = gd.load(runs.save("runs.gdlab")), gd.load("runs.gdlab", problem)
    for each in (loaded, revived):
        assert_same_attributes(each, runs)
        assert [run.status for run in each] == [run.status for run in runs]
        assert repr(each[-1].optimizer) == "Momentum(lr=1, beta=0.5)"
    assert "Diverged" in repr(loaded[-1])
    assert_draws(loaded, ["steps", "final_loss", "loss"])
    same(revived[0].resume(5).x, runs[0].resume(5).x)
    assert_same_attributes(gd.load(runs[1].save("one.gdlab")), runs[1])


def test_a_tuning_and_a_comparison():
    problem = gd.problems.revenue()
    race = gd.compare(problem, {"signs": Signs, "given": gd.Adam(0.1)}, steps=30, rounds=4)
    tuning = race.tunings["signs"]
    loaded = gd.load(race.save("race.gdlab"))
    assert_same_attributes(loaded, race)
    assert loaded.curves.equals(race.curves)
    assert_draws(loaded, ["race"])
    for each in (loaded.tunings["signs"], gd.load(tuning.save("tuning.gdlab"))):
        assert_same_attributes(each, tuning)
        assert each.best.optimizer.lr == tuning.best.optimizer.lr
    assert_draws(each, ["rates", "loss"])
    best = gd.load("tuning.gdlab", problem, optimizer=Signs).best
    same(best.resume(5).x, tuning.best.resume(5).x)
    revived = gd.load("race.gdlab", problem, optimizer={"signs": Signs})
    assert {type(runs) for runs in revived.sweeps.values()} == {gd.Sweep}
    with pytest.raises(gd.InputError, match="dict by label"):
        gd.load("race.gdlab", problem, optimizer=Signs)


@pytest.mark.parametrize(
    ("target", "how"),
    [
        ("sales", {"holdout": 0.2}),
        ("sales", {"fixed": {"size": 1}, "intercept": False}),
        ("busy", {"model": "logistic", "optimizer": gd.SGD(0.5), "steps": 5, "l2": 0.1}),
        ("grade", {"model": "logistic"}),
        ("sales", {"model": "mlp", "hidden": (4, 3), "steps": 5, "optimizer": gd.SGD(0.1)}),
        ("sales", {"model": "a*size + b*(age - c)^2", "fixed": {"c": 10}, "start": 1}),
    ],
)
def test_a_saved_fit_predicts_the_same(target, how):
    features = None if "start" in how else ["size", "town", "age"]
    fit = gd.fit(SHOPS, target, features, missing="?", decimal=",", **how)
    loaded = gd.load(fit.save("fit.gdlab"))
    assert_same_attributes(loaded, fit)
    table = fit.prediction_table(NEW)
    pd.testing.assert_frame_equal(loaded.prediction_table(NEW), table, check_exact=True)
    assert table["problem"].tolist()[:2] == ["", "age is missing"]
    assert features is None or "'Oslo' was not seen" in table["problem"][2]
    assert fit.intervals(0.5) is None or loaded.intervals(0.5).equals(fit.intervals(0.5))


def test_a_file_holds_no_rows_and_numpy_opens_it():
    rows = RANDOM.normal(size=(20_000, 2))
    path = gd.fit({"x": rows[:, 0], "y": rows.sum(axis=1)}, "y").save("fit.gdlab")
    assert path.stat().st_size < 20_000
    with np.load(path, allow_pickle=False) as file:
        document = json.loads(file["gdlab.json"])
        assert document["format"] == 1
        assert_allclose(file[document["result"]["model"]["weights"]["file"]], [0, 1], atol=0.05)


def test_values_come_back_as_they_went(folder):
    values = {
        "$": [float("inf"), -0.0, 2**70, (1, [None]), {3: "\ud800"}, {"$": "array"}],
        "arrays": [np.zeros((0, 2)), np.float16([1]), np.arange(6).reshape(2, 3).T],
    }
    table = pd.DataFrame({"n": pd.array([1, None], "Int64"), "s": ["a", None], 3: [[1], "x"]})
    archive.write({"values": values, "table": table}, folder / "file")
    found = archive.read(folder / "file")
    assert repr(found["values"]) == repr(values)
    pd.testing.assert_frame_equal(found["table"], table)


def rewritten(path, edit=None, members=(), **how):
    with zipfile.ZipFile(path) as file:
        contents = {name: file.read(name) for name in file.namelist()}
    document = json.loads(contents["gdlab.json"])
    if edit:
        edit(document)
    with zipfile.ZipFile("changed.gdlab", "w", **how) as file:
        for name, data in (contents | {"gdlab.json": json.dumps(document)} | dict(members)).items():
            file.writestr(name, data)
    return "changed.gdlab"


def npy(shape, descr="<f8", data=bytes(8)):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"shape": shape, "descr": descr, "fortran_order": False}
    )
    return stream.getvalue() + data


def test_bad_files_get_clear_errors(run, folder):
    def refused(path, message):
        with pytest.raises(gd.InputError, match=message):
            gd.load(path)

    data, bad = run.save("run.gdlab").read_bytes(), folder / "bad.gdlab"
    for length in (0, 3, 100, len(data) // 2, len(data) - 1):
        bad.write_bytes(data[:length])
        refused(bad, "truncated")
    bad.write_bytes(data.replace(b"Unfinished", b"Unvinished"))
    refused(bad, "damaged")
    bad.write_bytes(pickle.dumps([1]))
    refused(bad, "not a saved result")
    np.savez("plain.npz", x=[1])
    refused("plain.npz", "not a saved result")
    refused("absent.gdlab", "no file")
    change = functools.partial(rewritten, "run.gdlab")
    refused(change(lambda d: d.update(format=2, result=None)), "format 2, from a newer gdlab")
    refused(change(lambda d: d["result"].pop("summary")), "damaged: it lacks 'summary'")
    refused(change(members={"gdlab.json": "[" * 100_000}), "damaged")
    refused(change(members={"0.npy": npy((10**15,))}), "declares the shape")
    refused(change(members={"0.npy": npy((10**15, 0), data=b"")}), "declares the shape")
    refused(change(members={"0.npy": npy((1,), "|O")}), "not a plain array")
    refused(change(compression=zipfile.ZIP_DEFLATED), "compressed")
    many = [{"$": "array", "file": "big.npy"}] * 100
    big = {"big.npy": npy((10_000,), data=bytes(80_000))}
    refused(change(lambda d: d["result"].update(more=many), big), "more data than it holds")
    refused(
        change(lambda d: d["result"]["descent"]["parameters"]["leaves"][1].update(shape=[10**15])),
        "damaged",
    )


def test_a_model_larger_than_its_weights_is_not_made():
    def enlarge(document):
        model, names = document["result"]["model"], list(map(str, range(200_000)))
        model["classes"] = model["columns"][0]["levels"] = names
        model["scaling"] = None

    gd.fit(SHOPS, "sales", "town").save("fit.gdlab")
    with pytest.raises(gd.InputError, match="damaged: the weights do not suit the columns"):
        gd.load(rewritten("fit.gdlab", enlarge))


@pytest.mark.parametrize("name", ["os.mkdir", "gdlab.minimize", "optax.chain", "this.s"])
def test_a_name_outside_the_list_is_neither_imported_nor_called(run, name, folder):
    def as_maker(document):
        document["result"]["optimizer"].update(maker=name, settings={"path": "d"}, order=["path"])

    def as_schedule(document):
        schedule = {"schedule": name, "settings": {"path": "d"}}
        document["result"]["optimizer"]["schedules"] = {"lr": schedule}

    for edit in (as_maker, as_schedule):
        loaded = gd.load(rewritten(run.save("run.gdlab"), edit), network())
        assert isinstance(loaded, Saved) and not isinstance(loaded.optimizer, gd.Optimizer)
    assert "this" not in sys.modules and not (folder / "d").exists()


def test_a_file_appears_whole_or_not_at_all_and_replaces_no_input(run, folder, monkeypatch):
    SHOPS.to_csv("shops.txt", index=False)
    with pytest.raises(gd.InputError, match="it is an input"):
        gd.fit("shops.txt", "sales", "size").save("shops.txt")
    with pytest.raises(gd.InputError, match=r"Call it run\.gdlab"):
        run.save("run.csv")
    with pytest.raises(gd.InputError, match="can be saved"):
        gd.explain(gd.problems.parabola()).save("explained.gdlab")
    before = run.save("run.gdlab").read_bytes()

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(gd.InputError, match="No space left"):
        run.resume(1).save("run.gdlab")
    assert (folder / "run.gdlab").read_bytes() == before
    assert sorted(os.listdir()) == ["run.gdlab", "shops.txt"]


def test_fit_today_and_predict_next_week(capsys, folder):
    def gdlab(line, status=0):
        assert cli.run(line.split()) == status
        return "".join(capsys.readouterr())

    SHOPS.to_csv("shops.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    fit = "fit shops.csv --target sales --features size,town,age --missing ?"
    gdlab(f"{fit} --save model.gdlab --predict new.csv --out today.csv")
    assert "it is an input" in gdlab(f"{fit} --save shops.csv", 2)
    assert "Did not write" in gdlab(f"{fit} --lr 100 --save model.gdlab", 1)
    os.remove("shops.csv")
    assert "sales for 2 of 5 rows" in gdlab("predict model.gdlab new.csv --out later.csv")
    assert (folder / "later.csv").read_bytes() == (folder / "today.csv").read_bytes()
    assert "'Oslo' was not seen" in gdlab("predict model.gdlab new.csv")
    rows = json.loads(gdlab("predict model.gdlab new.csv --json"))["predictions"]
    assert [row["prediction"] is None for row in rows] == [False, True, True, False, True]
    assert "it is an input" in gdlab("predict model.gdlab new.csv --out new.csv", 2)
    assert "not a saved result" in gdlab("predict new.csv model.gdlab", 2)
    gdlab("minimize parabola --lr 0.1 --steps 60 --schedule cosine --warmup 3 --save run.gdlab")
    assert "only a fit can predict" in gdlab("predict run.gdlab new.csv", 2)
    assert type(gd.load("run.gdlab", gd.problems.parabola())) is gd.Run
