"""The causes that gdlab finds. A wrong one is printed with its message."""

import gdlab as gd
from experiments.faults import later_models, models
from experiments.faults.healthy import HEALTHY
from experiments.faults.planting import CAUSES, plant

MODELS = {
    model.__name__: (model, no) for model, no in (models.MODELS | later_models.MODELS).items()
}


def _cause(name: str, result: gd.Check, right: str) -> str:
    if result.cause != right:
        print(f"{name} ({result.cause}): {result.message}", flush=True)
    return str(result.cause)


def causes_in(name: str) -> dict[str, str]:
    model, skipped = MODELS[name]
    return {
        fault: _cause(f"{name}, {fault}", plant(model, fault).run().diagnose(), right)
        for fault, right in CAUSES.items()
        if fault not in skipped
    }


def false_alarms() -> list[str]:
    alarms = []
    for name, make in HEALTHY.items():
        setup = make()
        results = gd.check(setup.problem(), batch_size=setup.batch_size), setup.run().diagnose()
        alarms += [name] * ({_cause(name, result, "none") for result in results} != {"none"})
    return alarms
