"""The search for the rate's course: warm-ups and decays by sweeps, then gradients if they serve."""

import dataclasses

import numpy as np

from gdlab import execute
from gdlab.errors import InputError
from gdlab.execute.rule import frozen
from gdlab.verbs.scores import Scores, is_random
from gdlab.verbs.tune.courses import DECAYS, Learned, Shape
from gdlab.verbs.tune.learning import learned
from gdlab.verbs.tune.ledger import best_first
from gdlab.verbs.tune.search import Search
from gdlab.verbs.tune.space import Space

WARMUPS = (0.05, 0.2)  # Shares of the budget.
ROUNDS_A_SHAPE = {False: 5, True: 3}  # By whether runs are costly.
FIRST_SHARE = 0.4  # Of the time, and of the progress bar.


def search_courses(plain: Search, searches: list[Search]) -> None:
    """Add a search for each course to `searches`. The first alone varies more than the rate."""
    job, space, clock = plain.job, plain.space, plain.clock
    if not space.rate or space.template.has_schedule:
        raise InputError(
            "schedule=True searches the rate and its course, so the optimizer needs a rate that "
            "is not fixed, and no schedule or warm-up of its own."
        )
    shape = Shape(job.budget, 0, "linear" if is_random(job) else "none")
    template = frozen(space.template.replace(lr_scale=shape))
    first = plain.on(dataclasses.replace(space, template=template), clock=clock.share(FIRST_SHARE))
    searches.append(first)
    with execute.progress.part(0, FIRST_SHARE, str(shape)):
        first.run()
    if first.is_short or first.ledger.blown.all():
        return
    point = first.ledger.points[first.ledger.best]
    tuned, rate = space.optimizer(point), space.ranges[:1]
    bar = iter(np.linspace(FIRST_SHARE, 1, len(WARMUPS) + len(DECAYS) + 3).repeat(2)[1:])

    def attempt(course: Shape | Learned) -> None:
        if any(course == each.course for each in searches):
            return
        if clock.left <= 0:
            first.is_late = True
            return
        ranges = rate if isinstance(course, Shape) else []
        own = Space(frozen(tuned.replace(lr_scale=course)), ranges)
        searches.append(search := plain.on(own, ROUNDS_A_SHAPE[plain.effort.is_sparing]))
        with execute.progress.part(next(bar), next(bar), str(course)):
            search.run(near=point[0])

    for share in WARMUPS:
        attempt(Shape(job.budget, int(share * job.budget), "linear"))
    warmup = getattr(leader(searches).course, "warmup", 0)
    for decay in DECAYS:
        attempt(Shape(job.budget, warmup, decay))
    attempt(Shape(job.budget, 0, "none"))  # To show what a schedule gains.
    is_open = first.ledger.measure != "steps" and not first.ledger.scores.arrived.any()
    if is_open and not is_random(job):
        with execute.progress.part(next(bar), next(bar)):
            course = learned(dataclasses.replace(job, optimizer=tuned), clock)
        if course:
            attempt(course)


def leader(searches: list[Search]) -> Search:
    """The search whose best setting did best."""
    whole = [search for search in searches if search.has_run_in_full] or searches[:1]
    together = Scores.stacked([each.ledger.pooled.row(each.ledger.best) for each in whole])
    return whole[best_first(together, whole[0].ledger.job)[0]]
