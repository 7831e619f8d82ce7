"""What the optimizer does with a gradient: `bad_optimizer`, and spikes in the rate."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from gdlab.compiling import jit_unoptimised
from gdlab.core import step as core
from gdlab.core.arrays import precision
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import rounded
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import gentler_steps
from gdlab.diagnosis.tape import size
from gdlab.execute import Status
from gdlab.optimizers.vectors import to_vector
from gdlab.summary import number

STEPS_A_CALL, MOST_STEPS_FOLLOWED = 50, 20_000
SPENT = 0.003  # The share of all its movement that a stopped optimizer makes in the last half.
FORGOTTEN = 3  # The e-folds by which decay alone would shrink the weights.
RATE_SPIKE = 8  # Times the steps before and after.
LOSS_SPIKE = 0.25  # Of the loss that had been shed.
CALM_STEPS = 30


class Response(NamedTuple):
    """By step, for an optimizer that stays at the start, and always gets the first gradient."""

    downhill: np.ndarray  # How much further downhill it moves than with no gradient.
    decay: np.ndarray  # The share by which it shrinks the weights with no gradient.


def _response(case: Case) -> Response:
    return case.note(Response, lambda: _measured(case))


def _measured(case: Case) -> Response:
    traced, parts = case.traced, []
    problem, batch, respond = traced.problem, traced.batch(0), jit_unoptimised(_respond)
    with precision(case.job.dtype):
        params, gradient = (problem.params(jnp.asarray(v)) for v in (case.x0, case.first_gradient))
        states = 2 * [
            core.init(traced.optimizer, params, [leaf[0] for leaf in case.job.state_table])
        ]
        for _ in range(0, min(max(case.run.steps + 1, 1), MOST_STEPS_FOLLOWED), STEPS_A_CALL):
            states, part = respond(problem, traced.optimizer, states, gradient, batch)
            parts.append(part)
    return Response(*np.nan_to_num(np.concatenate(parts, axis=0, dtype=float).T))


def _respond(problem: Any, optimizer: Any, states: Any, gradient: Any, batch: Any) -> Any:
    x, slope = to_vector(states[0].params), to_vector(gradient)

    def move(state: core.State, gradient: Any) -> tuple[core.State, jax.Array]:
        seen = core.Evaluation(jnp.ones((), problem.layout.dtype), gradient, {}, state.model_state)
        later = core.update(problem, optimizer, state, seen, batch)
        return later._replace(params=state.params), to_vector(later.params) - x

    def one_step(states: Any, _: None) -> Any:
        pulled, led = move(states[0], gradient)
        idle, drift = move(states[1], jax.tree.map(jnp.zeros_like, gradient))
        downhill = (drift - led) @ slope / jnp.linalg.norm(slope)
        return [pulled, idle], jnp.array([downhill, -drift @ x / (x @ x)])

    return jax.lax.scan(one_step, states, length=STEPS_A_CALL)


def _follows_gradients(case: Case) -> bool:
    return not case.traced.optimizer.searches and 0 < size(case.first_gradient) < np.inf


@probe(Stage.OPTIMIZER, "updates go downhill", _follows_gradients)
def uphill(case: Case) -> Finding | None:
    downhill = _response(case).downhill[: case.run.steps + 1]
    if not (downhill.sum() < 0 and case.run.loss != case.run.first_loss) or case.run.is_healthy:
        return None
    reason = (
        f"the updates go uphill: {case.optimizer.name} moves along the gradient, not against it, "
        f"and the loss went from {number(case.run.first_loss)} to {number(case.run.loss)}. Look at "
        "the sign of the last scaling: Optax adds its updates, so a chain must end in scale(-lr). "
        "gd.check_optimizer compares a rule with a reference."
    )
    return Finding(Cause.BAD_OPTIMIZER, reason, where="the optimizer")


@probe(Stage.OPTIMIZER, "they go on to the end", _follows_gradients)
def stops_early(case: Case) -> Finding | None:
    if not 2 * STEPS_A_CALL <= case.run.steps <= MOST_STEPS_FOLLOWED:
        return None
    done = np.cumsum(np.abs(_response(case).downhill[: case.run.steps]))
    step = int(np.searchsorted(done, (1 - SPENT) * done[-1])) + 1
    if not done[-1] or step > case.run.steps / 2:
        return None
    last = int(np.searchsorted(done, done[-1])) + 1
    step, how = (last, "") if last <= case.run.steps / 2 else (step, "all but ")
    steps, points = case.path(case.run)  # A rule that reacts to the loss may have done otherwise.
    later = points[np.searchsorted(steps, step)]
    if np.linalg.norm(case.x - later) > 0.1 * np.linalg.norm(case.x - case.x0):
        return None
    reason = (
        f"the updates {how}stop at step {step:,} of "
        f"{case.run.steps:,}, whatever the gradient, with the loss at {number(case.run.loss, 3)}. "
        f"A schedule counts steps, not epochs: stretch it over all {case.run.steps:,}."
    )
    return Finding(Cause.BAD_OPTIMIZER, reason, where=f"step {step}")


@probe(Stage.OPTIMIZER, "weight decay does not swamp them", _follows_gradients)
def swamped(case: Case) -> Finding | None:
    decay = _response(case).decay[: case.run.steps]
    if case.has_learned or not decay.sum() > FORGOTTEN:
        return None
    # Where the decay holds the weights back, the loss falls as they grow, or they are gone.
    left = float(np.divide(size(case.x), size(case.x0)))
    scale = min(abs(case.run.loss), abs(case.run.first_loss - case.run.loss))
    is_held_back = -case.gradient_at(case.x) @ case.x > 0.2 * scale
    if not (left < 0.3 or (left < 1 and is_held_back)):
        return None
    reason = (
        f"weight decay swamps the updates: it takes {decay.mean():.2%} off the weights at each "
        f"step, and they end at {number(left, 2)} of their first size. Lower it a hundredfold."
    )
    given = case.optimizer.hyperparameters.get("weight_decay")
    remedies = [{"weight_decay": rounded(given / 100)}] if isinstance(given, float | int) else []
    return Finding(Cause.BAD_OPTIMIZER, reason, where="the optimizer", remedies=remedies)


@probe(Stage.OPTIMIZER, "", lambda case: case.problem.layout.bits[0] < 32)
def rounded_away(case: Case) -> Finding | None:
    """In half precision, an update under a few thousandths of a weight leaves it as it was."""
    unmoved = np.mean((case.x == case.x0) & (case.first_gradient != 0))
    if case.has_learned and unmoved < 0.5:
        return None
    if not (fix := case.first_fix([{"dtype": "float32"}])):
        return None
    dtype = min(case.problem.layout.dtypes, key=lambda dtype: dtype.itemsize)
    reason = (
        f"the updates round away in {dtype.name}, which cannot change a weight by less than "
        f"{float(jnp.finfo(dtype).eps) / 4:.1%}: {unmoved:.0%} of the weights never moved. Keep "
        "the weights in float32, and cast them inside the loss."
    )
    return Finding(Cause.PRECISION, reason, fix, where=dtype.name)


@probe(Stage.COURSE, "", _follows_gradients)
def spike_in_the_rate(case: Case) -> Finding | None:
    lengths = pd.Series(_response(case).downhill[: case.run.steps + STEPS_A_CALL])
    # The greatest of each stretch, since a rule that gathers gradients moves only now and then.
    before, after = (
        side.rolling(CALM_STEPS // 2).max().shift(CALM_STEPS // 3)
        for side in (lengths, lengths[::-1])
    )
    times = (lengths / np.maximum(before, after[::-1])).replace(np.inf, np.nan)
    spiking = np.flatnonzero(times[: case.run.steps + 1] > RATE_SPIKE)
    if not len(spiking) or len(spiking) > CALM_STEPS // 3:
        return None
    step, seen = int(spiking[0]), ""
    calm, wild = (
        case.history.loc[step - CALM_STEPS : step],
        case.history.loc[step : step + CALM_STEPS],
    )
    if len(calm) and len(wild):
        seen = f", and the loss jumps from {number(calm.median(), 3)} to {number(wild.max(), 3)}"
    reason = (
        f"the rate spikes at step {step:,}: for {len(spiking)} steps the updates are "
        f"{number(times[step], 2)} times as long as before and after{seen}. Mend the schedule."
    )
    return Finding(Cause.LR_TOO_HIGH, reason, where=f"step {step}")


@probe(Stage.COURSE, "the loss has no spike", lambda case: case.run.status == Status.UNFINISHED)
def spike_in_the_loss(case: Case) -> Finding | None:
    if case.is_solved_exactly or len(case.history) < 2 * CALM_STEPS:
        return None
    losses = case.history
    calm = losses.rolling(CALM_STEPS)
    level, worst = calm.median().shift(5), calm.max().shift(5)
    now, shed = losses.rolling(5).median(), losses.iloc[:5].median() - level
    is_spike = (now - level > LOSS_SPIKE * shed) & (now - level > 3 * (worst - level)) & (shed > 0)
    if not is_spike.any():
        return None
    seen = is_spike.idxmax()
    around = losses.loc[:seen].iloc[-10:]
    step = int((around > worst[seen]).idxmax())
    reason = (
        f"the loss spikes at step {step:,}, from {number(level[seen], 3)} to "
        f"{number(losses.loc[step:].iloc[:CALM_STEPS].max(), 3)}, and ends at "
        f"{number(case.run.loss, 3)}. A step there was too long: lower the rate, or clip."
    )
    return Finding(Cause.LR_TOO_HIGH, reason, where=f"step {step}", remedies=gentler_steps(case))
