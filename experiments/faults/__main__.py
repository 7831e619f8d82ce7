"""python -m experiments.faults [-v] [model, fault or "odd" ...]"""

import sys

import pandas as pd

import gdlab as gd
from experiments.faults.healthy import HEALTHY
from experiments.faults.models import MODELS
from experiments.faults.planting import CAUSES, Setup, plant

words = set(sys.argv[1:]) - {"-v"}


def cause_of(name: str, setup: Setup, right: str) -> str:
    diagnosis = setup.run().diagnose()
    if "-v" in sys.argv or diagnosis.cause != right:
        print(f"{name} ({diagnosis.cause}): {diagnosis.message}", flush=True)
    else:
        print(f"{name}: {right}", file=sys.stderr)
    return diagnosis.cause


def chosen(names: list[str]) -> list[str]:
    return [name for name in names if name in words] or names


found = {}
for model, skipped in MODELS.items():
    if model.__name__ in chosen([each.__name__ for each in MODELS]) and "odd" not in words:
        found[model.__name__] = {
            fault: cause_of(f"{model.__name__}, {fault}", plant(model, fault), CAUSES[fault])
            for fault in chosen(list(CAUSES))
            if fault not in skipped
        }
if found:
    table = pd.DataFrame(found)
    right = pd.Series(CAUSES)[table.index]
    is_right = table.eq(right, axis=0)
    print(table.mask(is_right, "ok").fillna("-").assign(cause=right).to_string())
    planted = table.drop("healthy", errors="ignore").notna()
    for name, column in planted.items():
        print(f"{name}: {is_right[name][column.index].sum()} of {column.sum()}")

if "odd" in words or not words:
    alarms = []
    for name in chosen(list(HEALTHY)):
        setup = HEALTHY[name]()
        check = gd.check(setup.problem(), batch_size=setup.batch_size)
        if not check.passed:
            print(f"{name}, before training: {check.message}")
        if cause_of(name, setup, "none") != "none" or not check.passed:
            alarms.append(name)
    print(f"False alarms in {len(chosen(list(HEALTHY)))} odd but healthy runs: {alarms or 'none'}")
