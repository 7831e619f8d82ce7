"""One evaluation of a loss, with every value that it computes and the gradient at each."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.compiling import jit_unoptimised
from gdlab.core.arrays import Rows, cast, precision
from gdlab.core.batches import step_key
from gdlab.core.problem import Problem
from gdlab.diagnosis.anatomy import Anatomy, Node, evaluate
from gdlab.tracing.graphs import Reading

PROGRAMS_KEPT = 4  # Each takes hundreds of memory maps, of which a process has only so many.


class Tape:
    """`tape[node]` is a node's value, and `tape.pull(node)` the loss's gradient in it."""

    def __init__(self, loss: float, values: dict[Node, Any], pulls: dict[Node, Any]) -> None:
        self.loss, self._values, self._pulls = loss, values, pulls

    def __contains__(self, node: Node) -> bool:
        return node in self._values and not jnp.issubdtype(node.dtype, jax.dtypes.extended)

    def __getitem__(self, node: Node) -> np.ndarray:
        return _wide(self._values[node])

    def pull(self, node: Node) -> np.ndarray:
        pull = self._pulls.get(node)
        return np.zeros(node.passes + node.shape) if pull is None else _wide(pull)


class Recorder:
    """Makes tapes of a step's loss on rows of one shape, with one compiled program."""

    def __init__(self, problem: Problem, rows: Rows, seed: int) -> None:
        self.problem, self.seed, layout = problem, seed, problem.layout
        with precision(layout.dtype):
            arguments = self._arguments(np.zeros(layout.size, layout.dtype), rows, 0)
            # A new trace, since an equal one that is kept may have come from other lines of code.
            closed = jax.make_jaxpr(lambda *given: problem.training_loss(*given)[0])(*arguments)
            self.anatomy = Anatomy(closed.jaxpr, len(layout.shapes), len(jax.tree.leaves(rows)))
            self._constants, reading = closed.consts, Reading(closed.jaxpr)
        self._zeros = {node: _zeros(node) for node in self.anatomy.outputs if node.has_gradient}
        key = reading.key, len(layout.shapes), len(self.anatomy.arrays)
        kept = [] if reading.has_custom_rules else _kept(key)
        kept[:] = kept or [_program(self.anatomy, list(self._zeros))]
        self._program = kept[0]

    def __call__(
        self, x: np.ndarray, rows: Rows, pushes: Mapping[Node, Any] | None = None, step: int = 0
    ) -> Tape:
        """The tape at these coordinates. `pushes` are added to the outputs of the last layers."""
        anatomy, pushed = self.anatomy, self._zeros | dict(pushes or {})
        with precision(self.problem.layout.dtype), np.errstate(all="ignore"):
            given = jax.tree.leaves(self._arguments(x, rows, step))
            moves = [pushed[node].astype(node.dtype) for node in self._zeros]
            (loss, values), (gradient, pulls) = self._program(self._constants, given, moves)
        nodes = [*anatomy.computed, *anatomy.leaves, *anatomy.arrays]
        return Tape(
            float(loss),
            dict(zip(nodes, values + given, strict=False)),
            dict(zip(nodes, pulls + gradient, strict=False)),
        )

    def _arguments(self, x: np.ndarray, rows: Rows, step: int) -> tuple[Any, ...]:
        problem, layout = self.problem, self.problem.layout
        key = step_key(np.uint32(self.seed), step) if problem.takes_key else None
        rows, state = cast((rows, problem.state_arrays), layout.bits)
        return layout.split(x.astype(layout.dtype)), rows, key, state


@functools.lru_cache(PROGRAMS_KEPT)
def _kept(key: Hashable) -> list[Any]:
    """Room for the program of one computation."""
    return []


def _program(anatomy: Anatomy, pushed: list[Node]) -> Any:
    def loss(params: Any, nudges: Any, constants: Any, rest: Any) -> Any:
        (value,), seen = evaluate(anatomy.jaxpr, constants, params + rest, nudges)
        return value, seen

    def record(constants: Any, given: list[Any], pushes: list[Any]) -> Any:
        # The gradient in a value is that in a zero which is added to it.
        moves, leaves = dict(zip(pushed, pushes, strict=True)), len(anatomy.leaves)
        nudges = [
            moves.get(node, jnp.zeros(node.passes + node.shape, node.dtype))
            if node.has_gradient and (node.users or node is anatomy.loss)
            else None
            for node in anatomy.computed
        ]
        both = jax.value_and_grad(loss, (0, 1), has_aux=True)
        return both(given[:leaves], nudges, constants, given[leaves:])

    return jit_unoptimised(record)


def _zeros(node: Node) -> np.ndarray:
    return np.zeros(node.passes + node.shape, node.dtype)


def _wide(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(complex if array.dtype.kind == "c" else float)


def size(values: np.ndarray) -> float:
    """The root mean square."""
    return float(np.sqrt(np.mean(np.abs(values) ** 2))) if values.size else 0.0
