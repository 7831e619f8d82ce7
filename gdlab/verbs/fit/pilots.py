"""What a default fit settles first: a noisy run's intercept, and when a network should stop."""

import numpy as np

from gdlab import execute
from gdlab.execute import Settings
from gdlab.problems.models import LeastSquares, Model, Network
from gdlab.verbs.defaults import has_budget
from gdlab.verbs.fit.preparation import split
from gdlab.verbs.minimize import minimize

WATCHED_SHARE = 0.2
FEWEST_ROWS_WATCHED = 5
ROWS_A_WEIGHT = 50  # With as many as this, a network cannot overfit much.
STEPS_BETWEEN_LOOKS = 5


def with_pilots(problem: Model, settings: Settings, has_start: bool) -> tuple[Model, Settings]:
    """The problem and budget for a fit whose optimizer gdlab picks."""
    if isinstance(problem, Network):
        return problem, settings if has_budget(settings) else _stopping_early(problem, settings)
    is_noisy = settings.batch_size is not None or settings.batches is not None
    is_centred = problem.scaling is not None and problem.scaling.may_shift and problem.scaling.scale
    if isinstance(problem, LeastSquares) and is_noisy and is_centred and not has_start:
        # Adam moves every weight at one pace, which the way to a far intercept would set.
        x0 = np.zeros(problem.layout.size)
        x0[0] = problem.data[1].mean()
        return problem.starting_at(x0), settings
    return problem, settings


def _stopping_early(network: Network, settings: Settings) -> Settings:
    """The fewest steps that did about as well as any, on rows set aside for a trial run."""
    is_ample = network.rows > ROWS_A_WEIGHT * network.layout.size
    if settings.has_goal or is_ample or network.rows * WATCHED_SHARE < FEWEST_ROWS_WATCHED:
        return settings
    data, watched = split(network.data, WATCHED_SHARE, settings.seed, network.classes is not None)
    trial = network.replace(data=data, validation=watched)
    with execute.progress.part(0, 0, "choosing when to stop"):
        history = minimize(
            trial, **settings.replace(record_every=STEPS_BETWEEN_LOOKS).given()
        ).history
    # Few rows cannot vouch for a small gain, nor for a log loss below that of one wrong row.
    count, losses = len(watched[1]), history.validation_loss
    good_enough = losses.min() * (1 + 0.5 / count**0.5) + (1 / count if network.classes else 0)
    steps = int(history.step[(losses <= good_enough).idxmax()])
    return settings.replace(steps=max(steps, STEPS_BETWEEN_LOOKS))
