"""python -m experiments.faults [dense convolutional attention recurrent likelihood odd]"""

import sys
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from experiments.faults.healthy import HEALTHY
from experiments.faults.planting import CAUSES
from experiments.faults.scoring import MODELS, causes_in, false_alarms

wanted = sys.argv[1:] or [*MODELS, "odd"]
names = [name for name in wanted if name != "odd"]
# A process for each model: one cannot hold the compiled code of a hundred networks.
with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
    table = pd.DataFrame(dict(zip(names, pool.map(causes_in, names), strict=True)), list(CAUSES))
    is_right = table.eq(pd.Series(CAUSES), axis=0)
    if names:
        print(table.mask(is_right, "ok").fillna("-").assign(cause=CAUSES).to_string())
    for name in names:
        print(f"{name}: {is_right[name][1:].sum()} of {table[name][1:].count()}", flush=True)
    if "odd" in wanted:
        alarms = pool.submit(false_alarms).result()
        print(f"False alarms in {len(HEALTHY)} odd but healthy runs: {alarms or 'none'}")
