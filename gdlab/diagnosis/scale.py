"""Inputs, targets or a start of the wrong size: `bad_scale`."""

import numpy as np

from gdlab.diagnosis.anatomy import Node
from gdlab.diagnosis.changes import Changes, rounded
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.subject import Subject
from gdlab.diagnosis.tape import size
from gdlab.summary import number

LARGE_INPUT, LARGE_OUTPUT, HUGE_TARGET = 20, 5, 1000
# A layer's gain is the size of its output over that of its input. Usual starts give 0.1 to 2.
LARGE_GAIN, TINY_GAIN = 5, 0.02
WORSE, FAR_WORSE = 4, 30  # Times the loss of a model that outputs 0.
SATURATED = 4  # Beyond this, a sigmoid has under a tenth of its slope, and a tanh next to none.


def _has_layers(subject: Subject) -> bool:
    if not (subject.has_tape and subject.anatomy.outputs):
        return False
    return subject.anatomy.is_network or (bool(subject.problem.data) and not subject.is_quadratic)


@probe(Stage.SCALE, "inputs and weights are of a usual size", _has_layers, needs_run=False)
def too_large(subject: Subject) -> Finding | None:
    anatomy, tape = subject.anatomy, subject.first_tape
    if subject.is_solved_exactly and subject.has_learned:
        return None
    harm, ratio = _harm(subject)
    for layer in anatomy.layers:
        given = _input(layer)
        if given.leaves or given not in tape or size(tape[given]) < LARGE_INPUT:
            continue
        is_suspect = anatomy.is_network and not subject.has_learned
        if harm or (is_suspect and size(tape[layer]) > LARGE_OUTPUT):
            return _large_inputs(subject, layer, harm)
    gains = _gains(subject)
    large = {leaf: gain for leaf, gain in gains.items() if gain > LARGE_GAIN}
    if not (harm and (large or ratio > FAR_WORSE)):
        return None
    return _wrong_start(subject, large or gains, "large", harm)


@probe(Stage.SCALE, "", lambda s: _has_layers(s) and not s.has_learned, needs_run=False)
def too_small(subject: Subject) -> Finding | None:
    gains = _gains(subject)
    tiny = {leaf: gain for leaf, gain in gains.items() if gain < TINY_GAIN}
    output = max(size(subject.first_tape[node]) for node in subject.anatomy.outputs)
    if len(tiny) < 2 or 2 * len(tiny) <= len(gains):
        return None
    harm = f" The model's outputs have a size of {number(output, 2)}, and its gradient is as faint."
    return _wrong_start(subject, tiny, "small", harm)


@probe(Stage.SCALE, "", lambda s: _has_layers(s) and not s.has_learned, needs_run=False)
def huge_targets(subject: Subject) -> Finding | None:
    anatomy, tape = subject.anatomy, subject.first_tape
    for node in anatomy.head if anatomy.is_network else ():
        if node.operation != "sub":
            continue
        prediction, target = sorted(node.inputs, key=lambda source: not source.leaves)
        if target.leaves or len(target.arrays) != 1 or target not in tape:
            continue
        wanted, given = size(tape[target]), size(tape[prediction])
        if wanted > HUGE_TARGET * max(1, given):
            reason = (
                f"the targets{node.at} have a size of {number(wanted, 2)}, and the model's outputs "
                f"one of {number(given, 2)}. Standardise the targets, and undo that on predictions."
            )
            return Finding(Cause.BAD_SCALE, reason, where=node.place)
    return None


def _input(layer: Node) -> Node:
    return next(source for source in layer.inputs if source.arrays)


def _gains(subject: Subject) -> dict[int, float]:
    """For each leaf that is a layer's matrix, and is not all zeros."""
    tape, gains = subject.first_tape, {}
    for layer in subject.anatomy.layers:
        if _input(layer) in tape and size(tape[_input(layer)]):
            gain = size(tape[layer]) / size(tape[_input(layer)])
            gains |= dict.fromkeys(layer.weights if 0 < gain < np.inf else (), gain)
    return gains


def _harm(subject: Subject) -> tuple[str, float]:
    """A sentence on what large values do at the start, if anything; and how much worse they are."""
    anatomy, tape = subject.anatomy, subject.first_tape
    output = max(size(tape[node]) for node in anatomy.outputs)
    if output > LARGE_OUTPUT:
        blind = subject.with_outputs(0).loss
        ratio = np.nan_to_num(np.divide(tape.loss - blind, abs(blind)), nan=np.inf, posinf=np.inf)
        if ratio > WORSE and np.isfinite(blind):
            return (
                f" The model's outputs start at a size of {number(output, 2)} and its loss at "
                f"{number(tape.loss, 3)}, where outputs of 0 would give {number(blind, 3)}."
            ), ratio
    for node in anatomy.nodes:
        if node.operation in ("tanh", "logistic") and node.leaves and node not in anatomy.head:
            share = np.mean(np.abs(tape[node.inputs[0]]) > SATURATED)
            if share > 0.5:
                return f" At the start, {share:.0%} of the units{node.at} are saturated.", 0
    return "", 0


def _large_inputs(subject: Subject, layer: Node, harm: str) -> Finding:
    values, array = subject.first_tape[_input(layer)], max(_input(layer).arrays)
    name = subject.array_names[array] if subject.problem.data else "the input"
    reason = (
        f"{name} is too large: it reaches the first layer{layer.at} with values from "
        f"{number(values.min(), 3)} to {number(values.max(), 3)}.{harm} Scale it to about 1."
    )
    remedies: list[Changes] = []
    if getattr(subject.problem, "scaling", None):
        remedies = [{"scale": True}]
    elif subject.problem.data and not (subject.problem.rowwise or subject.problem.stream):
        remedies = [{"divide": {name: rounded(np.abs(values).max(), 3)}}]
    return Finding(Cause.BAD_SCALE, reason, where=name, remedies=remedies)


def _wrong_start(subject: Subject, gains: dict[int, float], too: str, harm: str) -> Finding:
    paths, names = subject.problem.layout.paths, subject.leaf_names(sorted(gains))
    typical = float(np.exp(np.mean(np.log(list(gains.values()) or [1]))))
    reason = (
        f"the start is too {too}: {names} multipl{'y' if len(gains) > 1 else 'ies'} the size of "
        f"what passes through by about {number(typical, 2)}.{harm} Start a layer's weights near "
        "1 / sqrt(its inputs)."
    )
    factors = {paths[leaf]: rounded(1 / gains[leaf]) for leaf in sorted(gains)}
    return Finding(Cause.BAD_SCALE, reason, where=names, remedies=[{"rescale": factors}])
