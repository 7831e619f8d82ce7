"""A loss that is not what its author meant: `bad_loss`."""

import math

import jax
import numpy as np

from gdlab.core.arrays import Rows, count_rows
from gdlab.core.objective import Objective
from gdlab.diagnosis.anatomy import MATRIX_PRODUCTS, Node, downstream, upstream
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.subject import HARD_PUSH, Subject
from gdlab.diagnosis.tape import Tape, size
from gdlab.errors import InputError
from gdlab.summary import number

SQUASHES = frozenset({"exp", "logistic", "tanh", "erf"})
SQUASHED_WIDTH = 2.01  # From -1 to 1.
UNCHANGED = 1e-4  # A relative change that rounding may make.
DOUBLED = 1.6  # A penalty keeps a sum from quite doubling.
WRONG_SIGN = 5  # Times a first loss that is already below 0.
MANY_TARGETS = 0.15
FEWEST_CROSSED = 8


def _is_the_users(subject: Subject) -> bool:
    return not subject.problem.rowwise and subject.has_finite_tape


def has_rows(subject: Subject) -> bool:
    return _is_the_users(subject) and subject.knows_row_axes


def has_head(subject: Subject) -> bool:
    return _is_the_users(subject) and bool(subject.anatomy.outputs)


def _fault(reason: str, node: Node | None) -> Finding:
    return Finding(Cause.BAD_LOSS, reason, where=node.place if node else "")


@probe(Stage.LOSS, "each prediction meets its own target", _is_the_users, needs_run=False)
def unpaired(subject: Subject) -> Finding | None:
    anatomy = subject.anatomy
    crossing, evidence = next(filter(_is_averaged_crossing, anatomy.nodes), None), ""
    for array in anatomy.targets if subject.knows_row_axes else ():
        if not crossing and _ignores_the_order_of(subject, array):
            reached = [n for n in anatomy.nodes if n.leaves and array in n.arrays]
            if not reached:
                continue
            evidence = f"the loss does not change when {subject.array_names[array]} is shuffled"
            crossing = next((n for n in reached if len(subject.row_axes(n)) > 1), None)
            if not crossing:
                reason = (
                    f"{evidence} apart from its rows, so no prediction is compared with its own "
                    f"target. They meet{reached[0].at}: take each row's error before any mean."
                )
                return _fault(reason, reached[0])
    if not crossing:
        return None
    shapes = " and ".join(str(source.shape) for source in crossing.inputs if source.shape)
    reason = (
        f"shapes {shapes} broadcast to {crossing.shape}{crossing.at}, so each prediction is "
        "compared with every row's target, and a constant does best. Give both one shape, as with "
        "squeeze(-1)."
    )
    return _fault(reason, crossing)


def _is_averaged_crossing(node: Node) -> bool:
    """A column of the model's against a row of the data's, and then only a sum over all pairs."""
    if len(node.inputs) != 2 or sum(bool(source.leaves) for source in node.inputs) != 1:
        return False
    lengths = [n for n in node.shape if n > 1]
    if len(lengths) != 2 or lengths[0] != lengths[1] or lengths[0] < FEWEST_CROSSED:
        return False
    if node.inside & MATRIX_PRODUCTS or any(math.prod(s.shape) != lengths[0] for s in node.inputs):
        return False
    later = list(downstream([node]))
    others = {source for each in later[1:] for source in each.inputs}.difference(later)
    is_summed = all(each.shape in (node.shape, ()) for each in later)
    return is_summed and not any(other.shape == node.shape and other.inputs for other in others)


def _ignores_the_order_of(subject: Subject, array: int) -> bool:
    anatomy = subject.anatomy
    squares = [node for node in anatomy.nodes if len(subject.row_axes(node)) > 1 and node.leaves]
    if any(array not in node.arrays for node in squares):
        return False  # It compares two samples as wholes.
    order = np.random.default_rng(0).permutation(count_rows(subject.rows))
    rows = with_order(subject.rows, order, array)
    if np.array_equal(*(jax.tree.leaves(each)[array] for each in (rows, subject.rows))):
        return False
    before, after = subject.tape, subject.record(rows=rows)
    joins = [node for node in anatomy.outputs or anatomy.joins if len(subject.row_axes(node)) == 1]
    sizes = [(size(before.pull(n)), size(after.pull(n) - before.pull(n))) for n in joins]
    is_pulled = any(pull > UNCHANGED**2 for pull, _ in sizes)
    return is_pulled and all(change <= UNCHANGED * pull for pull, change in sizes)


def with_order(rows: Rows, order: np.ndarray, array: int | None = None) -> Rows:
    """The rows with one array, or all of them, in this order."""
    arrays, structure = jax.tree.flatten(rows)
    moved = [np.asarray(a)[order] if array in (i, None) else a for i, a in enumerate(arrays)]
    return jax.tree.unflatten(structure, moved)


@probe(Stage.LOSS, "nothing is squashed twice", has_head, needs_run=False)
def squashed_twice(subject: Subject) -> Finding | None:
    """However large the model's outputs grow, the logits stay where a squash has put them."""
    head, tape = subject.anatomy.head, subject.pushed_tape
    for second in filter(takes_logits, head):
        before = [node for node in upstream(second.inputs) if node in head]
        logits = next((tape[source] for source in second.inputs if source in head), None)
        squashes = [node for node in before if node.inside & SQUASHES]
        if logits is None:
            continue
        if squashes and UNCHANGED < np.ptp(logits) <= SQUASHED_WIDTH:
            first = squashes[0]
            reason = (
                f"the model's outputs are squashed{first.at}, and then taken for logits"
                f"{second.at}. With outputs of ±{HARD_PUSH}, those logits still lie within "
                f"{number(np.ptp(logits), 2)} of each other, so the model can never be sure. "
                "Pass the loss the raw outputs."
            )
            return _fault(reason, first)
        rectifiers = [
            node for node in before if "max" in node.inside and node.shape == second.shape
        ]
        for first in () if squashes else rectifiers:
            if tape[first].min() == 0 and np.mean(tape[first] == 0) > MANY_TARGETS:
                reason = (
                    f"the model's outputs are cut off at 0{first.at}, and then taken for logits"
                    f"{second.at}. One that is below 0 gets no gradient, and stays there. Leave "
                    "the last layer without an activation."
                )
                return _fault(reason, first)
    return None


@probe(Stage.LOSS, "wrong answers cost more", has_head, needs_run=False)
def wrong_sign(subject: Subject) -> Finding | None:
    """A second target may be a reward, which can be of either sign."""
    anatomy, first, wild = subject.anatomy, subject.tape.loss, subject.pushed_tape.loss
    is_a_classifier = len(anatomy.targets) == 1 and any(map(takes_logits, anatomy.head))
    if not (is_a_classifier and wild < WRONG_SIGN * first < 0):
        return None
    reason = (
        f"the loss{anatomy.loss.at} rewards wrong answers: it falls from {number(first, 3)} to "
        f"{number(wild, 3)} when the model's outputs are ±{HARD_PUSH} at random. Check its sign."
    )
    return Finding(Cause.NO_MINIMUM, reason, where=anatomy.loss.place)


def takes_logits(node: Node) -> bool:
    """A sigmoid, or an exponential that is added up, as in a softmax or a softplus."""
    later = node.inside.union(*(user.inside for user in node.users))
    is_normalised = "exp" in node.inside and later & {"reduce_sum", "add", "log1p"}
    return "logistic" in node.inside or bool(is_normalised)


@probe(Stage.LOSS, "the model can reach its targets", has_head, needs_run=False)
def out_of_reach(subject: Subject) -> Finding | None:
    anatomy, tape = subject.anatomy, subject.pushed_tape
    for node in anatomy.head:
        if node.operation != "sub" or sum(source in anatomy.head for source in node.inputs) != 1:
            continue
        prediction, target = sorted(node.inputs, key=lambda source: not source.leaves)
        is_target = target.arrays and not target.leaves and not target.arrays & prediction.arrays
        if not (is_target and target in tape and target.shape == prediction.shape):
            continue
        low, high, wanted = tape[prediction].min(), tape[prediction].max(), tape[target]
        margin = np.std(wanted) / 4
        is_beyond = (wanted < low - margin) & _is_a_wall(subject, prediction, low, -1)
        is_beyond |= (wanted > high + margin) & _is_a_wall(subject, prediction, high, 1)
        if is_beyond.mean() > MANY_TARGETS and high > low:
            side = f"below {number(low, 2)}" if wanted.min() < low - margin else ""
            side = side if side and low > -HARD_PUSH / 2 else f"above {number(high, 2)}"
            reason = (
                f"the prediction{prediction.at} cannot go {side}, but the targets run from "
                f"{number(wanted.min(), 3)} to {number(wanted.max(), 3)}, and "
                f"{is_beyond.mean():.0%} of them are out of reach. Leave the last layer without an "
                "activation."
            )
            return _fault(reason, prediction)
    return None


def _is_a_wall(subject: Subject, node: Node, end: float, side: int) -> bool:
    """Whether outputs that are twice as large take the node no further."""
    if abs(end) > HARD_PUSH / 2:
        return False
    tape = subject.pushed_tape
    further = subject.record(outputs={n: 2 * tape[n] for n in subject.anatomy.outputs})[node]
    return bool(np.max(side * further) <= side * end + UNCHANGED)


@probe(Stage.LOSS, "softmax runs along the classes", has_head, needs_run=False)
def wrong_axis(subject: Subject) -> Finding | None:
    """The labels weigh each line of classes alike, and so show which axis that is."""
    for total in subject.anatomy.head:
        if total.operation != "reduce_sum" or total.inputs[0].operation != "exp":
            continue
        shape, axes = total.inputs[0].shape, total.settings["axes"]
        for node in downstream([total]):
            if (
                node.shape != shape
                or len(axes) != 1
                or shape[axes[0]] == 1
                or node.passes != total.passes
            ):
                continue
            pull, loops = subject.tape.pull(node), len(node.passes)
            picked = [axis for axis in range(len(shape)) if _picks_along(pull, loops + axis)]
            if axes[0] in picked:
                break
            if picked:
                what = " (the rows)" * (
                    subject.knows_row_axes and axes[0] in subject.row_axes(node)
                )
                reason = (
                    f"the softmax{total.at} runs along axis {axes[0]}{what} of shape {shape}, but "
                    f"the labels pick along axis {picked[-1]}. Normalise along that one."
                )
                return _fault(reason, total)
    return None


def _picks_along(pull: np.ndarray, axis: int) -> bool:
    if pull.shape[axis] == 1 or not np.ptp(pull) or pull.min() < 0 < pull.max():
        return False
    sums = pull.sum(axis)
    return np.count_nonzero(pull, axis).max() == 1 or np.ptp(sums) <= UNCHANGED * size(sums)


@probe(Stage.LOSS, "rows stay apart", has_rows, needs_run=False)
def mixed_rows(subject: Subject) -> Finding | None:
    rows = count_rows(subject.rows)
    for node in subject.anatomy.nodes:
        if node.operation != "reshape" or not node.arrays or node.settings.get("dimensions"):
            continue
        shapes = node.inputs[0].shape, node.shape
        if all(shape.count(rows) == 1 for shape in shapes):
            before, after = (math.prod(shape[: shape.index(rows)]) for shape in shapes)
            if before != after:
                reason = (
                    f"the reshape from {shapes[0]} to {shapes[1]}{node.at} mixes the numbers of "
                    f"{rows} different rows. To move an axis, use transpose or swapaxes."
                )
                return _fault(reason, node)
    return None


@probe(Stage.LOSS, "every row has a gradient", has_rows, needs_run=False)
def ignored_rows(subject: Subject) -> Finding | None:
    idle = idle_rows(subject, subject.tape)
    if not 0.4 < idle.mean() < 1:
        return None
    # A row that is masked, or already right, stays idle wherever it stands.
    moved = with_order(subject.rows, np.roll(np.arange(len(idle)), 1))
    if not np.array_equal(idle, idle_rows(subject, subject.record(rows=moved))):
        return None
    cuts = (n for n in subject.anatomy.nodes if n.operation in ("slice", "dynamic_slice", "gather"))
    cut = next((n for n in cuts if subject.row_axes(n.inputs[0]) and not subject.row_axes(n)), None)
    reason = (
        f"of a batch of {len(idle)} rows, {idle.sum()} get no gradient, whichever rows stand in "
        f"their places. An index{cut.at if cut else ''} drops them: take the mean over all rows."
    )
    return _fault(reason, cut)


def idle_rows(subject: Subject, tape: Tape) -> np.ndarray:
    """Whether each row gives no gradient to any weight."""
    rows = count_rows(subject.rows)
    idle = np.ones(rows, bool)
    for node in subject.anatomy.joins:
        if node.shape.count(rows) == 1 or (node.shape and subject.row_axes(node) == [0]):
            pull = np.moveaxis(tape.pull(node), len(node.passes) + subject.row_axes(node)[0], 0)
            idle &= ~pull.reshape(rows, -1).any(axis=1)
    return idle


@probe(
    Stage.LOSS,
    "the loss is a mean over rows",
    lambda subject: has_rows(subject) and not subject.is_solved_exactly,
    needs_run=False,
)
def summed(subject: Subject) -> Finding | None:
    rows, x = count_rows(subject.rows), subject.woken[0]

    def loss_on(copies: int) -> float:
        repeated = with_order(subject.rows, np.tile(np.arange(rows), copies))
        return subject.loss_at(x, Objective.of(subject.problem, repeated))

    try:
        twice = loss_on(2)
    except InputError:
        return None
    # The tape's loss is at hand, but may hold noise that the score does not.
    if not (
        np.divide(twice, subject.tape.loss) > DOUBLED and twice / (once := loss_on(1)) > DOUBLED
    ):
        return None
    totals = (n for n in reversed(subject.anatomy.nodes) if n.leaves and not subject.row_axes(n))
    total = next((n for n in totals if any(map(subject.row_axes, n.inputs))), None)
    reason = (
        f"the loss is a sum over rows{total.at if total else ''}, not a mean: it is "
        f"{number(once, 4)} on {rows} rows, and {number(twice, 4)} on the same rows twice. So the "
        "gradient grows with the batch, and losses on different rows cannot be compared. Take "
        "the mean."
    )
    return _fault(reason, total)
