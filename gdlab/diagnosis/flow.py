"""Parts of a model that get no gradient, or next to none: `no_gradient`."""

import numpy as np

from gdlab.diagnosis.anatomy import Anatomy, Node, downstream
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.remedies import nearby_starts
from gdlab.diagnosis.subject import Subject
from gdlab.diagnosis.tape import Tape, size
from gdlab.summary import number

DEAD = 0.97  # Of a layer's activations. A healthy ReLU has a half to nine tenths at 0.
VANISHED = 1e-4  # Of the gradient at the outputs. Small but usual starts keep over 3e-4.
FEWEST_ZEROS = 5  # Fewer gradients can be exactly 0 by cancellation.


def _has_leaves(subject: Subject) -> bool:
    return len(subject.problem.layout.paths) > 1 and subject.has_finite_tape


def _fault(subject: Subject, leaves: list[int], what: str) -> Finding:
    names = subject.leaf_names(leaves)
    reason = f"{names} get{'s' * (len(leaves) == 1)} {what}"
    return Finding(Cause.NO_GRADIENT, reason, where=names)


@probe(Stage.GRADIENT, "the loss uses every leaf", _has_leaves, needs_run=False)
def cut_off(subject: Subject) -> Finding | None:
    anatomy = subject.anatomy
    unused = [i for i in range(len(anatomy.leaves)) if i not in anatomy.loss.leaves]
    if cut := [i for i in sorted(anatomy.loss.leaves) if not _has_a_way(anatomy, i)]:
        wall = next(n for n in downstream([anatomy.leaves[cut[-1]]]) if not n.has_gradient)
        what = (
            f"no gradient: {wall.operation}{wall.at} passes none back. Take it out, or use a "
            "smooth function. To freeze leaves on purpose, mask them in the optimizer."
        )
        return _fault(subject, cut, what)
    if unused:
        them = "it" if len(unused) == 1 else "them"
        what = f"no gradient: the loss never uses {them}. Use {them}, or leave {them} out."
        return _fault(subject, unused, what)
    return None


def _has_a_way(anatomy: Anatomy, leaf: int) -> bool:
    reached = {anatomy.leaves[leaf]}
    queue = list(reached)
    for node in queue:
        queue += [user for user in node.users if user.has_gradient and user not in reached]
        reached.update(queue)
    return anatomy.loss in reached


def _normalises_one_output(node: Node) -> bool:
    """A softmax shows as its sum of exponentials, or as one operation."""
    if node.operation == "reduce_sum" and "exp" in node.inputs[0].inside:
        return bool(np.prod(node.shape) == np.prod(node.inputs[0].shape))
    return {"exp", "reduce_sum"} <= node.inside and node.shape[-1:] == (1,)


@probe(Stage.GRADIENT, "every leaf gets a gradient", _has_leaves, needs_run=False)
def starved(subject: Subject) -> Finding | None:
    anatomy, tape = subject.anatomy, subject.tape
    if not all(_has_a_way(anatomy, leaf) for leaf in anatomy.loss.leaves):
        return None
    if anatomy.outputs and np.isclose(subject.pushed_tape.loss, tape.loss, rtol=1e-5, atol=1e-7):
        lone = next(filter(_normalises_one_output, anatomy.head), None)
        what = f"no gradient: the loss is {number(tape.loss, 3)} whatever the model outputs."
        if lone:
            what += (
                f" The softmax{lone.at} runs over one output, and so is always 1. Use a sigmoid, "
                "or an output for each class."
            )
        return _fault(
            subject, sorted(frozenset().union(*(n.leaves for n in anatomy.outputs))), what
        )
    if not tape.loss:
        return None
    if subject.has_learned:  # It may have learned by a way round.
        return _dead(subject, tape) and _dead(subject, subject.record(subject.x))
    return _zeros(subject) or _dead(subject, tape) or _clones(subject) or _vanishing(subject)


@probe(Stage.VERDICT, "no layer has died", lambda case: _has_leaves(case) and not case.has_learned)
def died(case: Case) -> Finding | None:
    tape = case.record(case.x)
    return _dead(case, tape, "by the end, ") if tape.loss else None


def _zeros(subject: Subject) -> Finding | None:
    """Layers that start at 0 give each other no gradient, while a last bias may still learn."""
    anatomy, tape = subject.anatomy, subject.tape
    weights = sorted(frozenset().union(*(layer.weights for layer in anatomy.layers)))
    stuck = [i for i in weights if not tape[anatomy.leaves[i]].any()]
    if len(stuck) < 2 and not (stuck and len(weights) > 1):
        return None
    names = subject.leaf_names(stuck)
    reason = (
        f"{names} start{'s' * (len(stuck) == 1)} at 0, and cannot move. That is a saddle: at 0, "
        "each layer gives the others no gradient. Start them at random."
    )
    return Finding(Cause.SADDLE, reason, where=names, remedies=nearby_starts(subject))


def _dead(subject: Subject, tape: Tape, when: str = "") -> Finding | None:
    """A place that the gradient reaches, and does not pass."""
    anatomy = subject.anatomy
    starving = [i for i in sorted(anatomy.loss.leaves) if _starves(anatomy, tape, i)]
    for gate in reversed(anatomy.nodes):
        sources = [s for s in gate.inputs if s.has_gradient and s.arrays and s.shape == gate.shape]
        if not sources or not (reached := tape.pull(gate) != 0).any():
            continue
        blocked = min(np.mean(tape.pull(source)[reached] == 0) for source in sources)
        is_silent = gate not in anatomy.head and np.mean(tape[gate] == 0) > DEAD
        if blocked > DEAD and (is_silent or gate.leaves <= set(starving)):
            what = (
                f"{'no' if blocked == 1 else 'next to no'} gradient: {when}{blocked:.0%} of the "
                f"values{gate.at} pass none back."
            )
            if is_silent and (mean := tape[sources[0]].mean()) < 0:
                what += (
                    f" Those units are dead: their inputs average {number(mean, 2)}. Start the "
                    "biases at 0, or use an activation that leaks."
                )
            return _fault(subject, sorted(gate.leaves), what)
    if starving:
        return _fault(subject, starving, f"no gradient: {when}it is exactly 0 on every row.")
    return None


def _starves(anatomy: Anatomy, tape: Tape, leaf: int) -> bool:
    """Judged where the leaf meets the data, since a penalty gives any leaf some gradient."""
    joins = [node for node in anatomy.joins if leaf in node.weights]
    gradient = tape.pull(anatomy.leaves[leaf])
    is_zero = gradient.size >= FEWEST_ZEROS and not gradient.any()
    return bool(joins) and (is_zero or not any(tape.pull(node).any() for node in joins))


def _vanishing(subject: Subject) -> Finding | None:
    anatomy, tape = subject.anatomy, subject.tape
    if not anatomy.is_network:
        return None

    def strongest(nodes: list[Node]) -> float:
        return max((float(np.linalg.norm(tape.pull(node))) for node in nodes), default=np.nan)

    firsts = [n for n in anatomy.joins if not any(s.arrays and s.leaves for s in n.inputs)]
    last = strongest(anatomy.outputs)
    if not strongest(firsts) < VANISHED * last:
        return None
    faint = [node for node in anatomy.joins if strongest([node]) < VANISHED * last]
    what = (
        f"next to no gradient: it shrinks to {number(strongest(firsts) / last, 1)} of its size on "
        f"its way back through {len(anatomy.layers)} layers. Use ReLU or GELU in place of a "
        "sigmoid, and add skip connections or normalisation."
    )
    return _fault(subject, sorted(frozenset().union(*(node.weights for node in faint))), what)


def _clones(subject: Subject) -> Finding | None:
    """Units that start alike and get the same gradient stay alike for ever."""
    anatomy, tape = subject.anatomy, subject.tape
    for layer in anatomy.layers:
        weights = [tape[anatomy.leaves[i]].real for i in layer.weights]
        is_even = all(each.size > 1 and np.ptp(each) == 0 for each in weights)
        pull = tape.pull(layer).real
        if layer in anatomy.outputs or not is_even or not pull.any():
            continue
        long_axes = [axis for axis, length in enumerate(pull.shape) if length > 1]
        if any(size(np.ptp(pull, axis)) < 1e-4 * size(pull) for axis in long_axes):
            names = subject.leaf_names(sorted(layer.weights))
            reason = (
                f"every weight in {names} starts at the same value, and its units get the same "
                "gradient, so they stay copies of one unit. Start them at random."
            )
            return Finding(Cause.SADDLE, reason, where=names, remedies=nearby_starts(subject))
    return None
