import json
import os
import re
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gdlab as gd
from gdlab import cli

SALES = "ventas.csv --target monto --features unidades,satisfaccion"
SCRIPT = """
import jax.numpy as jnp, optax, pandas as pd, gdlab as gd
print("chatter from the user's file")

def bowl(x):
    return jnp.sum((x - 3) ** 2)

class Halving(gd.Optimizer):
    lr: float

    def update(self, x, gradient, state, step):
        return x - self.lr * gradient / 2, state

problem = gd.Problem(lambda p: bowl(p["w"]), {"w": [0.0, 1.0]})
make = lambda: problem
chain = optax.chain(optax.clip(1.0), optax.sgd(0.25))
table = pd.DataFrame({"x": [1, 2, 3], "y": [3, 5, 7]})
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(gd.problems.SALES_TABLE, tmp_path / "ventas.csv")
    (tmp_path / "mine.py").write_text(SCRIPT)
    (tmp_path / "broken.py").write_text("x = 1\ny = x / 0\n")
    (tmp_path / "line.csv").write_text("area,price\n1000,250\n1500,350\n2000,450\n3000,650\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture
def gdlab(capsys):
    def run(line, status=0):
        found = cli.run(shlex.split(line))
        printed = capsys.readouterr()
        assert found == status, printed.out + printed.err
        return printed

    return run


@pytest.fixture
def result(gdlab):
    def run(line, status=0):
        return json.loads(gdlab(f"{line} --json", status).out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def environment(folder):
    """For a process of its own, with an empty cache."""
    kept = {
        name: value for name, value in os.environ.items() if not re.search("_CACHE_|^TF_", name)
    }
    own = {"XDG_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": str(Path(gd.__file__).parents[1])}
    return kept | own | {"TERM": "xterm"}


def process(line, environment, *python_options):
    words = [sys.executable, *python_options, "-m", "gdlab", *shlex.split(line)]
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=True)


def imported(finished):
    return {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}


@pytest.mark.parametrize("source", ["sales", "'x^2 - 4x + 5'", "mine.py:problem", SALES])
@pytest.mark.parametrize(
    ("verb", "options", "key"),
    [
        ("minimize", "--lr 0.25", "x"),
        ("sweep", "--lr 0.1,0.25", "table"),
        ("fit", "--lr 0.25", "loss"),
        ("explain", "", "max_lr"),
        ("tune", "--steps 10", "best"),
        ("compare", "--optimizers sgd,momentum:lr=0.1 --steps 10", "table"),
    ],
)
def test_every_verb_takes_every_source(result, folder, verb, source, options, key):
    assert result(f"{verb} {source} {options} --out table.csv")[key] is not None
    assert len(pd.read_csv(folder / "table.csv"))


@pytest.mark.parametrize(
    ("line", "x"),
    [
        ("'x^2 - 4x + 5' --start -3", 2),
        ("--start -3,-4 '-4x + x^2 + y^2'", [2, 0]),
        ("'-2h + h^2' --start=-1e3", 1),
        ("'(a - 1)^2 + (ab + 2)^2' --start ab=5,a=-5", {"a": 1, "ab": -2}),
        ("himmelblau --start y=3,x=-3 --lr 0.01", [-2.805118, 3.131312]),
        ("quadratic:condition_number=2:dimension=3", [0, 0, 0]),
        ("mine.py", {"w": [3, 3]}),
        ("mine.py:make", {"w": [3, 3]}),
        ("mine.py:bowl --start 0,0,0", [3, 3, 3]),
        ("mine.py:table --target y --no-scale --lr 0.1 --steps 5e3", [1, 2]),
    ],
)
def test_sources_and_starts(result, line, x):
    found = result(f"minimize --lr 0.25 {line}")["x"]
    if isinstance(x, dict):
        found, x = [found[name] for name in x], list(x.values())
    assert_allclose(found, x, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "x"),
    [
        ("--lr 0.1", 0.81),
        ("--lr 0.1 --beta 0.9", 0.72),
        ("--lr 0.1 --nesterov", 0.5751),
        ("--lr 0.1 --optimizer Nesterov", 0.5751),
        ("--lr 0.1 --optimizer optax.sgd --beta 0.9", 0.72),
        ("--optimizer lion:lr=0.1:weight_decay=0.0", 0.8),
        ("--lr 0.1 --b1 0 --b2 0 --eps 0", 0.8),
        ("--lr 0.1 --clip 0.5", 0.9),
        ("--lr 0.1 --warmup 2", 0.95 * 0.9),
        ("--lr 0.1 --optimizer GD", 0.81),
        ("--lr 0.1 --warmup 2 --schedule linear", 0.95 * 0.95),
        ("--lr 0.2 --optimizer mine.py:Halving", 0.81),
        ("--optimizer mine.py:chain", 0.75**2),
    ],
)
def test_optimizers(result, options, x):
    # A goal that two steps reach leaves nothing to diagnose.
    found = result(f"minimize x^2/2 --start 1 --steps 2 --until 'x < {x + 1e-3}' {options}")
    assert (found["x"], found["steps"]) == (pytest.approx(x), 2)


@pytest.mark.parametrize(
    ("shape", "factors"),
    [
        ("cosine", [1, 0.5 + 0.5**1.5, 0.5, 0.5 - 0.5**1.5]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("step", [1, 1, 0.1, 0.01]),
        ("inverse", [1, 1 / 3.25, 1 / 5.5, 1 / 7.75]),
    ],
)
def test_a_schedule_spans_the_budget(result, shape, factors):
    goal = f"--until 'x < {1e-9 - 2 * sum(factors)}'"
    found = result(f"minimize x --start 0 --lr 2 --steps 4 --schedule {shape} {goal}")
    assert_allclose(-np.diff(found["path"]), 2 * np.array(factors))


def test_a_schedule_is_named(gdlab):
    printed = gdlab("minimize parabola --lr 0.5 --schedule cosine").out
    assert "gradient descent (lr=0.5, cosine decay)" in printed


def test_a_schedule_counts_the_steps_in_epochs(result):
    line = "sweep revenue --lr 0.001,0.002 --batch-size 4 --schedule linear --target-loss 1e3"
    assert result(f"{line} --epochs 2")["x"] == result(f"{line} --steps 6")["x"]


def test_ranges_make_a_grid(result):
    line = "sweep parabola --lr log:0.01:1:3 --beta lin:0:0.5:2,0.9 --start -1,5"
    table = pd.DataFrame(result(line)["table"])
    optimizer = gd.Momentum(np.geomspace(0.01, 1, 3), [0, 0.5, 0.9])
    expected = gd.sweep(gd.problems.parabola(), optimizer, starts=[-1, 5]).table
    assert table.to_dict("records") == expected.to_dict("records")


def test_ranges_of_starts_make_a_grid(result):
    found = result("sweep 'x^2 + y^2' --lr 0 --start 'lin:0:1:2,lin:5:6:2;9,9' --target-loss 1e3")
    assert found["x"] == [[0, 5], [0, 6], [1, 5], [1, 6], [9, 9]]


def test_run_options_reach_the_engine(result, folder):
    table = result("sweep sales --lr 0.1 --batch-size 100,2238 --seeds 2 --epochs 900")["table"]
    assert [(row["batch_size"], row["seed"]) for row in table] == [
        (100, 0), (100, 1), (2238, 0), (2238, 1),
    ]  # fmt: skip
    (folder / "rows.txt").write_text("0\n\n11\n\n")
    expected = gd.minimize(gd.problems.revenue(), gd.SGD(0.001), batches=[[0], [11]]).x
    assert result("minimize revenue --lr 0.001 --batches rows.txt")["x"] == expected.tolist()
    assert result("minimize '(x - 16777217)^2' --lr 0.5 --dtype float32")["x"] == 16777216


def test_tune_keeps_what_is_fixed_and_stays_in_range(result):
    best = result("tune revenue --lr 1e-4,1e-3 --beta 0.5 --steps 20")["best"]["optimizer"]
    assert best["beta"] == 0.5
    assert 1e-4 <= best["lr"] <= 1e-3


def test_explain_at_a_point(result):
    assert result("explain x^4 --at -2")["max_lr"] == pytest.approx(2 / 48)


def test_walkthrough(gdlab):
    assert "1.9375" in gdlab("minimize parabola --lr 0.25 --steps 6 --walkthrough").out


def test_json_has_null_for_what_is_not_finite(result):
    assert result("explain x")["max_lr"] is None


def test_fit_matches_python(result):
    model = gd.fit("ventas.csv", "monto", ["unidades", "satisfaccion"])
    found = result(f"fit {SALES}")
    assert found["coefficients"] == model.coefficients.to_dict()
    assert found["rows_used"] == 2238


def test_fit_matches_the_reference_tables(result, reference_data):
    for case in json.loads((reference_data / "expected.json").read_text(encoding="utf-8")):
        words = [str(reference_data / case["file"]), "--target", case["target"]]
        words += ["--features", ",".join(case["features"])]
        words += [word for mark in case.get("missing", []) for word in ("--missing", str(mark))]
        found = result(f"fit {shlex.join(words)}")
        assert found["rows_used"] == case["rows_used"]
        assert found["coefficients"] == pytest.approx(case["coefficients"], rel=1e-8)


def test_fit_reads_and_models_as_told(result, folder):
    rows = "".join(f"{x};{5 * (1 - np.exp(-x / 4)):.12f}\n".replace(".", ",") for x in range(1, 9))
    (folder / "curve.txt").write_text(rows + "9;-200\n")
    reading = "curve.txt --header 0 --decimal , --missing -200 --target c2"
    found = result(f"fit {reading} --model '-a * (exp(-b * c1) - 1)' --start a=1,b=0.1")
    assert found["coefficients"] == pytest.approx({"a": 5, "b": 0.25})


def test_coefficients_of_classes_keep_their_names(result):
    found = result(
        "fit ventas.csv --target canal --features monto --model logistic --lr 1 --out c.csv"
    )
    assert [row["name"] for row in found["coefficients"]] == ["intercept", "monto"]
    written, first = pd.read_csv("c.csv"), found["classes"][0]
    assert list(written["name"]) == ["intercept", "monto"]
    assert written[f"stderr[{first}]"][1] == pytest.approx(found["stderr"][1][first])
    assert written[f"ci95_low[{first}]"][1] == pytest.approx(found["intervals"][1][f"low[{first}]"])


def test_errors_and_intervals_reach_the_summary_the_json_and_the_table(gdlab, result):
    model = gd.fit("ventas.csv", "monto", ["unidades", "satisfaccion"])
    found, intervals = result(f"fit {SALES} --out c.csv"), model.intervals()
    assert found["stderr"] == pytest.approx(model.stderr.to_dict())
    assert [row["low"] for row in found["intervals"]] == pytest.approx(intervals.low.tolist())
    written = pd.read_csv("c.csv", index_col="name")
    assert list(written) == ["monto", "stderr", "ci95_low", "ci95_high"]
    assert_allclose(written, np.column_stack([model.coefficients, model.stderr, intervals]))
    assert f"{model.stderr['unidades']:.6g}" in gdlab(f"fit {SALES}").out


def test_every_verb_takes_weights_fixed_values_and_columns_to_exclude_or_encode(result, folder):
    rows = "".join(f"{x}!{x % 2}!{x * x}!{x}!{1 + 2 * x + 5 * (x % 2)}\n" for x in range(1, 9))
    (folder / "marks.txt").write_text("x!lot!junk!w!y\n" + rows)
    columns = "--exclude junk --categorical lot --weights w"
    table = f"marks.txt --target y --sep ! {columns} --fixed intercept=1 --no-scale"
    X, weights = np.array([[x, x % 2] for x in range(1, 9)]), np.arange(1, 9) / 36
    curvatures = np.linalg.eigvalsh(2 * X.T * weights @ X)
    assert result(f"explain {table}")["eigenvalues"] == pytest.approx(curvatures)
    first_loss = weights @ (X @ [2, 5]) ** 2
    for verb in ("sweep", "tune --optimizer gd", "compare --optimizers gd"):
        still = result(f"{verb} {table} --lr 0 --steps 1 --target-loss 1e6")
        assert still["table"][0]["loss"] == pytest.approx(first_loss)
    assert result(f"minimize {table}")["x"] == pytest.approx([2, 5])
    found = result(f"fit {table}")
    assert found["coefficients"] == pytest.approx({"intercept": 1, "x": 2, "lot[1]": 5})
    assert (found["fixed"], found["stderr"]["intercept"]) == ({"intercept": 1}, None)


def test_every_verb_completes_a_partial_start_of_a_table(result):
    found = result("minimize line.csv --target price --model a*area+b --start a=3 --lr 1 --steps 0")
    assert found["x"] == pytest.approx([3, 50])


def test_predictions_keep_every_row_in_order(gdlab, folder):
    (folder / "new.csv").write_text("note,area\n=1+1,100\nb,?\nc,0\n")
    gdlab("fit line.csv --target price --predict new.csv --out predictions.csv")
    written = pd.read_csv("predictions.csv")
    assert_allclose(written["prediction"], [70, np.nan, 50])
    assert list(written["note"]) == ["'=1+1", "b", "c"]
    assert "Predictions" in gdlab("fit line.csv --target price --predict new.csv").out


def test_an_unusable_fit_exits_with_1_and_writes_no_table(gdlab, folder):
    printed = gdlab("fit line.csv --target price --no-scale --lr 0.01 --out c.csv", status=1)
    assert "area" in printed.out.partition("Diagnosis")[2]
    assert not (folder / "c.csv").exists()


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("minimize sales --lr 1.01", 0, "lr_too_high"),
        ("minimize parabola --optimizer sgd:lr=1e-6 --plot p.png", 0, "lr_too_low"),
        ("minimize quadratic:condition_number=1e4 --lr 1e-4", 0, "ill_conditioned"),
        ("minimize 'x^2 + (y^2 - 1)^2' --start 1,0 --lr 0.1", 0, "saddle"),
        ("fit line.csv --target price --no-scale --lr 0.01", 1, "lr_too_high"),
    ],
)
def test_the_printed_fix_works(result, line, status, cause):
    diagnosis = result(line, status)["diagnosis"]
    assert diagnosis["cause"] == cause
    assert result(diagnosis["command"].removeprefix("gdlab "))["status"] == "converged"


def test_only_a_bad_end_is_diagnosed(gdlab):
    assert "Diagnosis" not in gdlab("minimize parabola --lr 0.25").out
    assert "Diagnosis" not in gdlab("sweep parabola --lr 0.25,2").out
    assert "gdlab sweep parabola --lr 0." in gdlab("sweep parabola --lr 2,3").out


def test_plot_and_report(gdlab, folder):
    printed = gdlab("sweep sales --lr 0.1,1.01 --plot a.svg --kind loss --report a.html")
    assert printed.err.splitlines() == ["Wrote a.svg", "Wrote a.html"]
    assert "<svg" in (folder / "a.svg").read_text()
    assert "gdlab sweep sales --lr 0.1,1.01" in (folder / "a.html").read_text()


def test_a_page_names_files_without_their_folders(gdlab, folder):
    line = f"{folder}/mine.py:bowl --start 0 --optimizer {folder}/mine.py:Halving:lr=1"
    gdlab(f"minimize {line} --out {folder}/a.csv --report {folder}/a.html")
    page = (folder / "a.html").read_text()
    assert "gdlab minimize mine.py:bowl --start 0 --optimizer mine.py:Halving:lr=1" in page
    assert folder.name not in page


def test_a_figure_takes_limits_scales_a_title_and_a_size(gdlab, monkeypatch):
    asked = {}
    monkeypatch.setattr(gd.Run, "save_plot", lambda run, path, inputs, **look: asked.update(look))
    look = "--xlim -4,4.5 --ylim 0.1, --no-logx --logy --title '-A title' --size 8x4.5"
    gdlab(f"minimize parabola --lr 0.5 --plot a.png {look}")
    assert asked == {
        "xlim": (-4, 4.5), "ylim": (0.1, None), "logx": False, "logy": True, "title": "-A title",
        "size": (8, 4.5),
    }  # fmt: skip


def test_files_are_written_though_the_pipe_is_closed(folder, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed_pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed_pipe)
        assert cli.run(["explain", "revenue", "--plot", "a.svg"]) == 0
    assert (folder / "a.svg").exists()


def test_users_text_prints_as_typed(gdlab, folder):
    names = ["[red]", "<b>x</b>", "cost $ per $", ":smile:"]
    rows = np.random.default_rng(0).normal(size=(9, 5))
    pd.DataFrame(rows, columns=[*names, "y"]).to_csv("odd.csv", index=False)
    fitted, refused = gdlab("fit odd.csv --target y").out, gdlab("fit odd.csv", status=2).err
    assert all(name in fitted and name in refused for name in names)
    assert "\x1b" not in gdlab("fit odd.csv --target '\x1b[2J'", status=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nowhere.csv --target y", "no file nowhere.csv"),
        ("minimize nowhere.csv", "no file nowhere.csv"),
        ("fit ventas.csv", "needs --target"),
        ("fit ventas.csv --target montoo", "Did you mean 'monto'"),
        ("minimize rosenbrok", "Did you mean 'rosenbrock'"),
        ("minimize quadratic:dimensions=3", "Did you mean 'dimension'"),
        ("minimize quadratic:dimension=1e12", "limit"),
        ("minimize 'x^2 +'", "formula"),
        ("minimize x^2 --l2 1", "--l2 is for a table"),
        ("minimize beale --target y", "--target is for a table"),
        ("minimize mine.py:problme", "Did you mean 'problem'"),
        ("minimize mine.py:bowl", "needs --start"),
        ("minimize broken.py:y", "broken.py, line 2: ZeroDivisionError"),
        ("minimize parabola --lr -1", "not negative"),
        ("minimize parabola --lr nan", "finite"),
        ("minimize parabola --lr fast", "--lr needs a number"),
        ("minimize parabola --lr 0.1,0.2", "sweep"),
        ("minimize parabola --lr 0.1 --optimizer adma", "Did you mean 'adam'"),
        ("minimize parabola --optimizer adam", "needs --lr"),
        ("minimize parabola --lr 1 --optimizer adam --beta 0.5", "takes no --beta"),
        ("minimize parabola --lr 1 --beta 0.5 --b1 0.5", "No one optimizer"),
        ("minimize parabola --lr 1 --warmup -1", "warmup"),
        ("minimize parabola --lr 1 --schedule cosin", "Did you mean 'cosine'"),
        ("minimize parabola --schedule cosine", "needs --lr"),
        ("minimize revenue --lr 1 --batches line.csv", "row indices"),
        ("minimize parabola --logy", "--logy is for --plot"),
        ("minimize parabola --plot a.png --xlim 3", "two different numbers"),
        ("minimize parabola --plot a.png --size slides", "Did you mean 'slide'"),
        ("minimize parabola --steps 2.5", "whole number"),
        ("minimize parabola --dtype float8", "float32"),
        ("minimize parabola --until 'z < 1'", "no parameter 'z'"),
        ("minimize parabola --until x", "one comparison"),
        ("minimize parabola --start 1,2", "takes one"),
        ("minimize parabola --start inf", "finite"),
        ("minimize rosenbrock --start 1,2,3", "has 3 numbers"),
        ("minimize rosenbrock --start x=1", "no value for y"),
        ("fit sales --start 1 --start 2", "one start"),
        ("fit sales --fixed 3", "must name every value"),
        ("sweep parabola", "needs rates"),
        ("sweep parabola --lr log:0:1:5", "above 0"),
        ("sweep parabola --lr log:1:2", "log:FIRST:LAST:COUNT"),
        ("sweep parabola --lr lin:0:1:1e12", "limit"),
        ("sweep rosenbrock --lr 1 --start lin:0:1:1e5,lin:0:1:1e5", "limit"),
        ("compare parabola --optimizers sgd --b1 0.5", "None of these"),
        ("minimize parabola --lrr 1", "--lr"),
    ],
)
def test_bad_input_gets_a_short_message(gdlab, line, message):
    printed = gdlab(line, status=2)
    assert message in printed.err
    assert printed.out == ""
    assert len(printed.err.splitlines()) < 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out ventas.csv", "is an input"),
        ("--predict line.csv --out ./line.csv", "is an input"),
        ("--predict nowhere.csv", "no file nowhere.csv"),
        ("--out nowhere/a.csv", "no folder"),
        ("--out a.xlsx", ".parquet"),
        ("--plot a.bmp", ".png"),
        ("--report a.csv", ".html"),
    ],
)
def test_paths_are_checked_before_any_work(gdlab, monkeypatch, options, message):
    monkeypatch.setattr(gd, "fit", lambda **_: pytest.fail("The work began."))
    assert message in gdlab(f"fit {SALES} {options}", status=2).err


def test_a_scheduler_runs_the_sweep(result):
    distributed = pytest.importorskip("distributed")
    line = "sweep parabola --lr lin:0.1:0.9:5"
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        remote = result(f"{line} --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 0
    assert remote["table"] == result(line)["table"]


def test_a_scheduler_that_cannot_be_reached(gdlab, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("gdlab.cli.cluster.SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        line = f"sweep parabola --lr 0.1 --scheduler tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "Cannot reach" in gdlab(line, status=2).err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "[cluster]" in gdlab(line, status=2).err


def test_help_imports_nothing_heavy(environment):
    for line in ("--help", "fit --help"):
        finished = process(line, environment, "-X", "importtime")
        assert "Usage" in finished.stdout
        assert not imported(finished) & {"jax", "numpy", "pandas"}


def test_fit_imports_little_and_compiles_once(environment, folder):
    first, cache = process(f"fit {SALES}", environment, "-X", "importtime"), folder / "cache/gdlab"
    heavy = {"optax", "matplotlib", "plotly", "jinja2", "distributed", "rich.progress"}
    assert not imported(first) & heavy
    programs = set(cache.iterdir())
    assert programs and stat.S_IMODE(cache.stat().st_mode) == 0o700
    second = process(f"fit {SALES}", environment)
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert set(cache.iterdir()) == programs


def test_a_cache_that_others_can_write_is_not_used(environment, folder, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    (folder / "cache/gdlab").mkdir(parents=True)
    (folder / "cache/gdlab").chmod(0o777)
    cli.keep_compiled_programs()
    assert "JAX_COMPILATION_CACHE_DIR" not in environment


def test_a_damaged_cache_is_rewritten_and_kept_within_its_size(environment, folder):
    def sizes():
        return {entry: entry.stat().st_size for entry in folder.glob("cache/gdlab/*-cache")}

    first, whole = process("explain parabola", environment), sizes()
    for entry in whole:
        entry.write_bytes(entry.read_bytes()[:100])
    (folder / "cache/gdlab/old-cache").write_bytes(bytes(60_000_000))
    (folder / "cache/gdlab/old-atime").write_bytes(bytes(8))
    second = process("explain parabola", environment)
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert whole and sizes() == pytest.approx(whole, rel=0.2)


def test_an_entry_without_its_time_of_use_does_not_block_the_cache(
    environment, folder, monkeypatch
):
    monkeypatch.setattr(os, "environ", environment)
    (cache := folder / "cache/gdlab").mkdir(0o700, parents=True)
    for name in ("a-cache", "b-cache", "b-atime"):
        (cache / name).touch()
    with warnings.catch_warnings():
        cli.keep_compiled_programs()
        warnings.warn("Error writing persistent compilation cache entry for 'c'", stacklevel=1)
    assert sorted(os.listdir(cache)) == ["b-atime", "b-cache"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_under_the_progress_bar_keeps_the_table(environment, folder, stop):
    pty = pytest.importorskip("pty")
    screen, standard_error = pty.openpty()
    line = "sweep parabola --lr 0.5,1e-13 --steps 2e9 --out partial.csv"
    # A test run in the background would pass on its deafness to Ctrl-C.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    words = [sys.executable, "-c", f"{listen}; import gdlab.__main__", *line.split()]
    with subprocess.Popen(
        words, env=environment, stdout=subprocess.PIPE, stderr=standard_error
    ) as running:
        os.close(standard_error)
        shown = b""
        while not re.search(rb"[1-9]\d*%", shown):
            shown += os.read(screen, 4096)
        running.send_signal(stop)
        printed, _ = running.communicate(timeout=120)
    os.close(screen)
    assert running.returncode == 128 + stop
    assert b"%" not in printed
    assert list(pd.read_csv(folder / "partial.csv")["status"]) == ["converged", "unfinished"]
