"""Whole tasks: the command line, tuning, large tables, pages and figures."""

import contextlib
import functools
import io
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gdlab as gd
from experiments.bench import expert
from experiments.bench.race import ONE_TRACE, Race, close
from gdlab import cli

SCRIPT = """
import sys, pandas as pd
from sklearn.linear_model import LinearRegression
table = pd.read_csv(sys.argv[1])[["unidades", "satisfaccion", "monto"]]
table = table.apply(pd.to_numeric, errors="coerce").dropna()
model = LinearRegression().fit(table[["unidades", "satisfaccion"]], table["monto"])
print(model.intercept_, model.coef_)
"""
VERBS = [
    "minimize beale --optimizer adam --lr 0.05 --steps 5000",
    "sweep himmelblau --lr log:1e-4:0.1:100 --beta lin:0:0.99:100",
    "fit sales --model mlp",
    "explain sales",
    "tune rosenbrock --optimizer adam --steps 2000",
    "compare beale --steps 500",
]


def command() -> Race:
    """`gdlab fit` on ventas.csv: the whole process, from its second run on."""
    table = str(gd.problems.SALES_TABLE)
    return Race(
        _gdlab("fit", table, "--target", "monto", "--features", "unidades,satisfaccion"),
        {"pandas + scikit-learn": _python("-c", SCRIPT, table)},
    )


def verb(arguments: str) -> Race:
    """A command as a whole process, and the same again inside a process that is warm."""

    def in_process() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            cli.run(arguments.split())

    return Race(_gdlab(*arguments.split()), also={"in a warm process": in_process}, is_long=True)


def short_run() -> Race:
    """A warm `minimize` of 50 steps of a user's loss, its verdict included."""
    start = np.array([-1.2, 1.0])
    return Race(
        lambda: gd.minimize(gd.Problem(expert.rosenbrock, start), gd.Adam(0.1), steps=50),
        also={ONE_TRACE: expert.one_trace(expert.rosenbrock, start)},
    )


def read() -> Race:
    """Reading a clean CSV of 2 million rows and 3 columns."""
    from gdlab.tables import design, read_table

    path = _csv(2_000_000)
    return Race(
        lambda: read_table(path, target="y"),
        {"pandas.read_csv": lambda: pd.read_csv(path)},
        also={
            "gdlab, on to a checked and encoded matrix": lambda: design(
                read_table(path, target="y"), "y"
            )
        },
    )


def large_fit() -> Race:
    """`gdlab fit` on a CSV of 20 million rows and 3 columns."""
    return Race(_gdlab("fit", _csv(20_000_000), "--target", "y"), is_long=True)


def large_fit_in_batches() -> Race:
    """The same, in minibatches of 256."""
    return Race(
        _gdlab("fit", _csv(20_000_000), "--target", "y", "--batch-size", "256"), is_long=True
    )


def on_disk() -> Race:
    """A memmap of 4 GB, 1,000 columns of float32: a network, 2,000 batches of 128."""
    X = np.lib.format.open_memmap("X.npy", "w+", "float32", (1_000_000, 1000))
    part, y = expert.table(10_000, 1000, "float32")
    for first in range(0, len(X), len(part)):
        X[first : first + len(part)] = part
    y, start = np.resize(y, len(X)), expert.network_start([1000, 32, 1], "float32")

    def trainer(X: np.ndarray) -> Callable[[], Any]:
        # Frozen once, so that the copy of the rows that a result keeps is not timed.
        problem = functools.cache(lambda: gd.Problem(expert.network_error, start, (X, y)).frozen())
        return lambda: gd.minimize(problem(), gd.Adam(1e-3), batch_size=128, steps=2000).x[-1][0]

    peers = {"gdlab, the rows in memory": trainer(np.asarray(X))}
    return Race(trainer(X), peers, close(1e-2, 0.9), counts_own_memory=True)


def million_runs() -> Race:
    """Rosenbrock: 1,000 rates x 1,000 momenta, 100 steps, with the table."""
    return Race(lambda: _million_runs().table)


def million_map() -> Race:
    """Drawing the 1,000 x 1,000 map of that sweep, and saving it."""
    runs = _million_runs()
    return Race(lambda: runs.save_plot("map.png"))


def page() -> Race:
    """The page for a fit of the sales table."""
    return _page(gd.fit(gd.problems.SALES_TABLE, "monto", ["unidades", "satisfaccion"]))


def large_page() -> Race:
    """The page for a fit of a million rows."""
    return _page(gd.fit(_frame(1_000_000), "y"))


def _page(fit: gd.Fit) -> Race:
    def write() -> None:
        fit.report("page.html")

    return Race(write, output=Path("page.html"))


def _million_runs() -> gd.Sweep:
    optimizer = gd.Momentum(np.geomspace(1e-4, 0.1, 1000), np.linspace(0, 0.99, 1000))
    return gd.sweep(gd.problems.rosenbrock(), optimizer, steps=100)


def _frame(rows: int) -> pd.DataFrame:
    X, y = expert.table(rows, 2)
    return pd.DataFrame({"a": X[:, 0], "b": 100 + 10 * X[:, 1], "y": y}).round(4)


def _csv(rows: int) -> str:
    """Written a part at a time, so that making it does not count as gdlab's memory."""
    path = Path(f"{rows}.csv")
    if not path.exists():
        lines = _frame(200_000).to_csv(header=False, index=False)
        with path.open("w") as file:
            file.write("a,b,y\n")
            file.writelines([lines] * (rows // 200_000))
    return str(path)


def _gdlab(*arguments: str) -> Callable[[], Any]:
    return _python("-m", "gdlab", *arguments)


def _python(*arguments: str) -> Callable[[], Any]:
    # An installed package has its bytecode, so an editable one may write its own.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["XDG_CACHE_HOME"] = str(Path("cache").resolve())
    return lambda: subprocess.check_output([sys.executable, *arguments], env=environment)
