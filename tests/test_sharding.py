"""One run on several devices. The checks need a process of their own, with four devices."""

import os
import subprocess
import sys

import numpy as np


def loss(params, X, y, model_state, train):
    """A layer with batch normalisation."""
    import jax

    if train:
        jax.debug.inspect_array_sharding(
            X, callback=lambda s: SPLITS.append(s.shard_shape(X.shape))
        )
    hidden = X @ params["first"]
    mean, variance = (hidden.mean(0), hidden.var(0)) if train else model_state
    outputs = jax.numpy.tanh((hidden - mean) / (variance + 1e-5) ** 0.5) @ params["last"]
    state = [0.9 * old + 0.1 * new for old, new in zip(model_state, (mean, variance), strict=True)]
    return ((outputs - y) ** 2).mean(), {"model_state": state}


SPLITS = []


def check_on_four_devices():
    import jax

    import gdlab as gd
    from gdlab.execute import tiles

    random = np.random.default_rng(0)
    X, y = random.normal(size=(256, 6)).astype("float32"), random.normal(size=256).astype("float32")
    start = {"first": X[:6, :5], "last": y[:5]}

    def ends(data, batch_size):
        problem = gd.Problem(loss, start, data, model_state=[np.zeros(5), np.ones(5)])
        SPLITS.clear()
        run = gd.minimize(problem, gd.Adam(0.01), batch_size=batch_size, steps=20)
        assert run.history["loss"].iloc[-1] < run.history["loss"][0]
        return np.concatenate(
            [*map(np.ravel, jax.tree.leaves((run.x, run.model_state, run.loss)))]
        ), run

    by_rows = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
    sharded = jax.device_put((X, y), by_rows)
    for batch_size in (64, 256):
        tiles.NUMBERS_WORTH_SHARDING = dict.fromkeys([True, False], np.inf)
        alone, _ = ends((X, y), batch_size)
        assert set(SPLITS) == {(batch_size, 6)}
        as_given, run = ends(sharded, batch_size)
        assert set(SPLITS) == {(batch_size // 4, 6)}
        held, given = (a.addressable_shards[3].data for a in (run.problem.data[0], sharded[0]))
        assert held.unsafe_buffer_pointer() == given.unsafe_buffer_pointer()
        tiles.NUMBERS_WORTH_SHARDING = dict.fromkeys([True, False], 0)
        split, _ = ends((X, y), batch_size)
        assert set(SPLITS) == {(batch_size // 4, 6)}
        np.testing.assert_allclose([as_given, split], [alone, alone], rtol=1e-4, atol=1e-6)

    line = gd.Problem(lambda w, X, y: ((X @ w - y) ** 2).mean(), np.zeros(6, "float32"), sharded)
    sweep = gd.sweep(line, gd.SGD([0.1, 0.3]))
    assert sweep.table["status"].tolist() == ["converged"] * 2
    np.testing.assert_allclose(sweep.best.x, np.linalg.lstsq(X, y)[0], atol=1e-4)


def test_a_run_with_its_rows_split_equals_the_run_on_one_device():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # The split is seen while compiling.
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    check_on_four_devices()
