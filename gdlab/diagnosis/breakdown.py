"""Replay a run that stopped being finite, to see when, where and what went first."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gdlab import execute
from gdlab.core.layout import Layout
from gdlab.diagnosis.anatomy import Anatomy, Node, upstream
from gdlab.diagnosis.changes import listed
from gdlab.diagnosis.tape import Tape
from gdlab.diagnosis.trials import Trials
from gdlab.execute.single import Step, state_vectors, take_step

if TYPE_CHECKING:
    from gdlab.diagnosis.subject import Subject

NAMES = {
    "div": "a division", "mul": "a product", "add": "a sum", "sub": "a difference",
    "reduce_sum": "a sum", "integer_pow": "a power", "pow": "a power", "square": "a power",
    "dot_general": "a matrix product", "conv_general_dilated": "a convolution",
    "sqrt": "a square root", "rsqrt": "a square root", "log": "a logarithm",
    "log1p": "a logarithm", "exp": "an exponential", "gather": "an index out of range",
}  # fmt: skip
LOG_OF_ZERO = "a logarithm of 0"
STEEP = ("sqrt", "rsqrt", "pow", "log", "log1p", "div")  # Their slopes can be infinite.


@dataclass(frozen=True)
class Origin:
    """The node at which a loss, or else its gradient, stops being finite."""

    node: Node
    tape: Tape
    anatomy: Anatomy

    @classmethod
    def of(cls, subject: Subject, x: np.ndarray, step: int) -> Origin | None:
        rows = subject.batch(step)
        if not (recorder := subject.recorder_for(rows)):
            return None
        tape, anatomy = recorder(x, rows, step=step), recorder.anatomy
        node = _in_gradient(anatomy, tape) if np.isfinite(tape.loss) else _in_value(anatomy, tape)
        return cls(node, tape, anatomy) if node else None

    @property
    def leaves(self) -> list[int]:
        """Those that feed it, the nearest first."""
        return [min(node.leaves) for node in upstream([self.node]) if node.operation == "leaf"]

    def in_words(self) -> str:
        """Empty if a value was not finite when it came into the loss."""
        node = self.node
        name = NAMES.get(node.operation, node.operation)
        if name == NAMES["log"] and np.isinf(self.tape[node]).any():
            name = name if np.isnan(self.tape[node]).any() else LOG_OF_ZERO
        return name + node.at if node.inputs else ""


@dataclass(frozen=True)
class Breakdown:
    step: int  # How many updates had been made.
    first: str  # "loss", "gradient", "optimizer state" or "parameters"
    leaves: list[str]  # The first is where it began.
    origin: Origin | None = None
    last_loss: float = np.nan  # On the last batch where it was finite: on all rows it may not be.
    is_untrained: bool = False

    @property
    def is_at_the_start(self) -> bool:
        """Whether the loss itself was not finite before any step had been taken."""
        return self.first == "loss" and (self.step == 0 or self.is_untrained)

    @property
    def operation(self) -> str:
        return self.origin.in_words() if self.origin else ""

    @property
    def where(self) -> str:
        return (self.origin and self.origin.node.place) or f"step {self.step}"

    def in_words(self, layout: Layout) -> str:
        text = f"The {self.first} stopped being finite first, at step {self.step:,}"
        text += f", in {self.operation}" if self.operation else ""
        if self.leaves and layout.size > 1 and (len(layout.paths) > 1 or self.first != "loss"):
            kind = "leaf" if len(layout.paths) > 1 else "parameter"
            text += f"; the first {kind} is {self.leaves[0]}"
            text += f", then {listed(self.leaves[1:], most=3)}" if self.leaves[1:] else ""
        return text + "."


def at_the_start(subject: Subject, steps: int) -> Breakdown | None:
    """The first of a run's batches on which the start's loss, or its gradient, is not finite."""
    for step in range(steps):
        taken = take_step(subject.job, subject.x0, None, step)
        if not _is_finite(taken):
            found = _inside_loss(subject, subject.x0, step, taken, True)
            return dataclasses.replace(found, is_untrained=True)
    return None


def locate(subject: Subject, trials: Trials) -> Breakdown | None:
    """None if the run is finite to its end."""
    outcome, step = trials.original.outcome, trials.original.steps
    has_diverged = trials.original.status == execute.Status.DIVERGED
    state = _replay(trials, step).state if outcome.state is None and has_diverged else outcome.state
    if _broken_state(subject, state) is not None:
        return _state_breakdown(subject, trials)
    if not has_diverged:
        return None
    x, model_state = trials.original.x, [leaf[0] for leaf in outcome.model_state]
    taken = take_step(subject.job, x, state, step, model_state)
    is_telling = len(subject.problem.layout.paths) > 1 or not subject.has_exploded
    if not _is_finite(taken):
        found = _inside_loss(subject, x, step, taken, is_telling)
    elif (broken := _broken_state(subject, taken.state)) is not None:
        found = Breakdown(step + 1, "optimizer state", _leaves(subject, broken))
    elif not np.isfinite(taken.x).all():
        found = Breakdown(step + 1, "parameters", _leaves(subject, taken.x))
    else:
        following = take_step(subject.job, taken.x, taken.state, step + 1, taken.model_state)
        if np.isfinite(following.loss):
            return None
        found = _inside_loss(subject, taken.x, step + 1, following, is_telling)
    return dataclasses.replace(found, last_loss=taken.loss)


def _is_finite(taken: Step) -> bool:
    return bool(np.isfinite(taken.loss) and np.isfinite(taken.gradient).all())


def _replay(trials: Trials, steps: int, after: execute.Outcome | None = None) -> execute.Outcome:
    return trials.execute(trials.job.with_settings(steps=steps, early_stop=False), after)


def _broken_state(subject: Subject, state: Any) -> np.ndarray | None:
    """A vector like x, not finite where the state is not; None if all of it is finite.

    Only what is kept for each parameter counts, since a line search holds infinities by design.
    """
    if subject.x0.size == 1 and "evaluations" in (state if isinstance(state, dict) else ()):
        return None
    vectors = state_vectors(state, subject.problem.layout).values()
    return next((vector for vector in vectors if not np.isfinite(vector).all()), None)


def _state_breakdown(subject: Subject, trials: Trials) -> Breakdown:
    """A run can go on with an infinite state, so bisect. That costs as much as one replay."""
    sound, low, high, state = None, 0, trials.original.steps, None
    while state is None or high - low > 1:
        middle = (low + high + 1) // 2
        outcome = _replay(trials, middle - low, sound)
        if middle == high or _broken_state(subject, outcome.state) is not None:
            high, state = middle, outcome.state
        else:
            sound, low = outcome, middle
    return Breakdown(high, "optimizer state", _leaves(subject, _broken_state(subject, state)))


def _leaves(subject: Subject, vector: np.ndarray | None, first: Any = ()) -> list[str]:
    """The leaves in which the vector is not finite, with those in `first` ahead of the rest."""
    layout = subject.problem.layout
    if vector is None:
        return []
    if len(layout.paths) == 1:
        return [subject.problem.label(int(i)) for i in np.flatnonzero(~np.isfinite(vector))[:100]]
    broken = [i for i, leaf in enumerate(layout.split(vector)) if not np.isfinite(leaf).all()]
    return [layout.paths[i] for i in dict.fromkeys([*first, *broken]) if i in broken]


def _inside_loss(
    subject: Subject, x: np.ndarray, step: int, taken: Step, is_telling: bool
) -> Breakdown:
    paths, origin = subject.problem.layout.paths, None
    if is_telling:
        origin = Origin.of(subject, x, step)
    feeding = origin.leaves if origin else []
    if np.isfinite(taken.loss):
        return Breakdown(step, "gradient", _leaves(subject, taken.gradient, feeding), origin)
    nearest = [paths[i] for i in feeding[:1]] if len(paths) > 1 else paths
    return Breakdown(step, "loss", nearest or _leaves(subject, taken.gradient)[:1], origin)


def _in_value(anatomy: Anatomy, tape: Tape) -> Node:
    """Follow the bad value back from the result: one that was masked on the way did no harm."""

    def first_bad_pass(node: Node) -> float:
        is_bad = ~np.isfinite(tape[node]) if node in tape else np.array(False)
        by_pass = is_bad.reshape(int(np.prod(node.passes)), -1).any(axis=1)
        return float(by_pass.argmax()) if by_pass.any() else np.inf

    trail = [anatomy.loss]
    while True:
        node = trail[-1]
        sources = [s for s in node.inputs if s not in trail and first_bad_pass(s) < np.inf]
        # Round a loop, what failed in one pass comes back as an input of the next.
        sources = [
            s
            for s in sources
            if s.passes != node.passes or first_bad_pass(s) <= first_bad_pass(node)
        ]
        if not sources:
            return node
        trail.append(sources[0])


def _in_gradient(anatomy: Anatomy, tape: Tape) -> Node | None:
    """Follow the bad gradient from a leaf to the node that first passed it back."""

    def is_bad(node: Node) -> bool:
        return not np.isfinite(tape.pull(node)).all()

    trail = list(filter(is_bad, anatomy.leaves))[-1:]
    while trail and (users := [u for u in trail[-1].users if is_bad(u) and u not in trail]):
        trail.append(users[-1])
    users = trail[-1].users if trail else []
    return min(users, key=lambda user: user.operation not in STEEP, default=None)
