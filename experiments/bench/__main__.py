"""Run the benchmark: a fresh process for each workload, so that first calls and peaks are true."""

import argparse
import concurrent.futures
import contextlib
import functools
import importlib.metadata
import json
import multiprocessing
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from experiments.bench import answers, breadth, growth, report, sweeps, tasks, tuning
from experiments.bench.race import Race, measure

SWEEPS = {
    "rates": sweeps.rates,
    "map": sweeps.map_,
    "logistic": sweeps.logistic,
    "network": sweeps.network,
}
LIKE_WITH_LIKE = SWEEPS.keys() - {"rates"}  # That one gains by reducing its table.
OTHERS = [
    sweeps.rows, sweeps.single, tasks.command, sweeps.convolution, tasks.short_run,
    tuning.tune_rosenbrock, tuning.tune_logistic,
    tasks.read, tasks.large_fit, tasks.large_fit_in_batches, tasks.million_runs, tasks.million_map,
    tasks.page, tasks.large_page, tasks.on_disk,
    growth.ten_times_the_runs, growth.ten_times_the_steps, growth.ten_times_the_rows,
]  # fmt: skip
MAIN = SWEEPS | breadth.MAIN | {make.__name__: make for make in OTHERS} | answers.CASES
ACCELERATOR_SCALE = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"sweeps, breadth, verbs, answers, or: {', '.join(MAIN)}"
    )
    names = parser.parse_args().names
    machine = in_fresh_process(describe_machine)
    groups = {"sweeps": dict(SWEEPS), "breadth": breadth.CASES, "answers": answers.CASES}
    groups["verbs"] = {line.split()[0]: functools.partial(tasks.verb, line) for line in tasks.VERBS}
    if machine["platform"] != "cpu":
        groups["sweeps"] |= {
            f"{name} x{ACCELERATOR_SCALE} {dtype}": functools.partial(
                make, dtype, ACCELERATOR_SCALE
            )
            for name, make in SWEEPS.items()
            for dtype in ("float32", "float64")
        }
    every = MAIN | breadth.CASES
    chosen = {} if names else groups["sweeps"] | MAIN
    for name in names:
        if name not in groups | every:
            parser.error(f"There is no workload '{name}'.")
        chosen |= groups.get(name) or {name: every[name]}

    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    print(report.HEADER, flush=True)
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, make in chosen.items():
            rows[name] = in_fresh_process(measure_in, folder, make)
            print(report.lines(name, rows[name]), flush=True)
    if rows.keys() >= LIKE_WITH_LIKE:
        mean = report.mean_ratio(rows, LIKE_WITH_LIKE)
        print(f"\nGeometric mean of {', '.join(sorted(LIKE_WITH_LIKE))}: {mean:.1f}x")

    stem = Path("results", names[0] if names in (["breadth"], ["verbs"], ["answers"]) else "bench")
    stem.parent.mkdir(exist_ok=True)
    stem.with_suffix(".json").write_text(
        json.dumps({"machine": machine, "workloads": rows}, indent=1)
    )
    with contextlib.suppress(ModuleNotFoundError):  # A bare GPU machine may have no Matplotlib.
        report.draw(rows, stem.with_suffix(".png"))
    print("Saved", *stem.parent.glob(f"{stem.name}.*"))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_in(folder: str, make: Callable[[], Race]) -> dict[str, Any]:
    os.chdir(folder)
    try:
        return measure(make())
    except ModuleNotFoundError as error:
        return {"skipped": f"{error.name} is not installed"}


def describe_machine() -> dict[str, Any]:
    devices = jax.local_devices()
    return {
        "platform": devices[0].platform,
        "device": f"{len(devices)} x {devices[0].device_kind} ({platform.machine()})",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    } | {name: importlib.metadata.version(name) for name in ("jax", "optax", "numpy", "pandas")}


if __name__ == "__main__":
    # By its full name, so that a fresh process can import the functions that it is sent.
    importlib.import_module("experiments.bench.__main__").main()
