"""Labels that the loss cannot use: `bad_labels`."""

import jax
import numpy as np

from gdlab.diagnosis.anatomy import Node, downstream, upstream
from gdlab.diagnosis.finding import Cause, Finding
from gdlab.diagnosis.losses import has_head, has_rows, idle_rows
from gdlab.diagnosis.probes import Stage, probe
from gdlab.diagnosis.subject import Subject
from gdlab.diagnosis.tape import Tape
from gdlab.summary import number

SURE, SURER = 8, 10  # Logits whose probabilities float32 still tells from 1.
LEAST_SPAN = 0.01  # Over all rows it is 1 for a plain cross-entropy, and 0 behind a squash.
FEWEST_ROWS = 20


def _has_data(subject: Subject) -> bool:
    return bool(subject.problem.data) and not subject.problem.rowwise and subject.has_tape


@probe(Stage.DATA, "labels are in range", _has_data, needs_run=False)
def out_of_range(subject: Subject) -> Finding | None:
    return index_out_of_range(subject, subject.anatomy.nodes, subject.first_tape)


def index_out_of_range(subject: Subject, nodes: list[Node], tape: Tape) -> Finding | None:
    """An index beyond its axis, or a label that matches no class, where no mask hides it."""
    for node in nodes:
        index, classes = _lookup(node, tape)
        if index is None or index.leaves or len(index.arrays) != 1:
            continue
        (array,), values = index.arrays, tape[index]
        user = next((each for each in downstream([node]) if each.has_gradient), None)
        is_out = ((values < 0) | (values >= classes)).any(axis=-1)
        if not (user and is_out.any() and _counts(tape.pull(user), is_out)):
            continue
        labels = subject.survey[array]
        # A label far from the classes, such as -100, is a way to leave a row out of one_hot.
        if node.operation == "eq" and (labels == 0).any() and not (labels == classes).any():
            continue
        name, is_label = subject.array_names[array], array not in subject.anatomy.inputs
        wrong = values[..., None][is_out].ravel()
        wrong = wrong[(wrong < 0) | (wrong >= classes)][0]
        advice = f"Number them from 0, or make room for more than {classes}."
        if labels.min() == 1 and labels.max() == classes:
            advice = "Subtract 1 from them."
        reason = (
            f"{name} runs from {number(labels.min())} to {number(labels.max())}, but the lookup"
            f"{node.at} takes only 0 to {classes - 1}, so {number(wrong)} matches nothing. {advice}"
        )
        cause = Cause.BAD_LABELS if is_label else Cause.BAD_DATA
        return Finding(cause, reason, where=node.place or name)
    return None


def _lookup(node: Node, tape: Tape) -> tuple[Node | None, int]:
    """The indices that a node takes, on a last axis of length 1, and how many it can tell apart."""
    if node.operation == "gather":
        table, index = node.inputs
        axes = node.settings["dimension_numbers"].start_index_map
        parts = index.inputs if index.operation == "concatenate" else [index]
        for part, axis in zip(parts, axes, strict=False):
            if part.arrays and len(parts) == len(axes) and table.leaves:
                return part, table.shape[axis]
    if node.operation == "eq" and node.shape:
        for index, options in (node.inputs, node.inputs[::-1]):
            is_a_count = any(each.operation == "iota" for each in upstream([options]))
            is_a_count &= not options.arrays and options in tape and index.shape[-1:] == (1,)
            if is_a_count and np.array_equal(np.unique(tape[options]), np.arange(node.shape[-1])):
                return index, node.shape[-1]
    return None, 0


def _counts(pull: np.ndarray, is_out: np.ndarray) -> bool:
    """Whether the loss depends on the values that were looked up at these places."""
    is_out, pull = np.squeeze(is_out), np.squeeze(pull)
    return pull.shape[: is_out.ndim] == is_out.shape and bool(pull[is_out].any())


@probe(Stage.DATA, "labels suit the loss", has_head, needs_run=False)
def not_probabilities(subject: Subject) -> Finding | None:
    """A cross-entropy's slope levels off on both sides, and the label lies between the levels."""
    anatomy = subject.anatomy
    odd = [i for i in anatomy.targets if subject.survey[i].min() < 0 or subject.survey[i].max() > 1]
    if not odd or len(anatomy.outputs) != 1:
        return None
    (output,) = anatomy.outputs
    low, high = (subject.with_outputs(level).pull(output) for level in (-SURER, SURER))
    counts = (low != 0) | (high != 0)
    span = (high - low)[counts]
    if not (span.size and span.min() > 0 and span.sum() > LEAST_SPAN):
        return None
    implied = -low[counts] / span
    if implied.min() > -0.05 and implied.max() < 1.05:
        return None
    if not (np.abs(high - subject.with_outputs(SURE).pull(output))[counts] < 0.02 * span).all():
        return None
    name, labels = subject.array_names[odd[0]], subject.survey[odd[0]]
    meeting = next(node for node in anatomy.head if odd[0] in node.arrays)
    reason = (
        f"{name} runs from {number(labels.min())} to {number(labels.max())}, but the loss"
        f"{meeting.at} takes labels from 0 to 1. Beyond those it falls for ever as the model's "
        "output grows. Map the labels to 0 and 1."
    )
    return Finding(Cause.BAD_LABELS, reason, where=meeting.place or name)


@probe(Stage.DATA, "every class counts", has_rows, needs_run=False)
def one_class(subject: Subject) -> Finding | None:
    anatomy = subject.anatomy
    if not anatomy.outputs or len(anatomy.targets) != 1 or len(subject.surveyed) < FEWEST_ROWS:
        return None
    (array,) = anatomy.targets
    name, labels = subject.array_names[array], subject.survey[array]
    is_mask = labels.dtype == bool or (labels == 1).all()
    if (labels == labels[0]).all() and not is_mask:
        reason = f"{name} is the same in every row, so there is nothing to tell apart."
        return Finding(Cause.BAD_LABELS, reason, where=name)
    is_zero = np.ravel(jax.tree.leaves(subject.rows)[array] == 0)
    has_one_output = all(np.prod(node.shape) == len(is_zero) for node in anatomy.outputs)
    if not (has_one_output and is_zero.any() and np.unique(labels).tolist() == [0, 1]):
        return None
    if not np.array_equal(is_zero, idle_rows(subject, subject.with_outputs(0))):
        return None
    reason = (
        f"the rows where {name} is 0 get no gradient, so the model sees only one class. A loss "
        "that multiplies by the label, as a hinge does, needs -1 and 1."
    )
    return Finding(Cause.BAD_LABELS, reason, where=name)
