"""A training setup, and the faults that can be planted in any of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gdlab as gd

# Each kind of fault, with its right cause. A model spells those of the first group in its own code.
IN_THE_CODE = {
    "squashed twice": "bad_loss",
    "broadcast": "bad_loss",
    "wrong axis": "bad_loss",
    "sum for mean": "bad_loss",
    "0 / 0": "bad_loss",
    "first row only": "bad_loss",
    "labels off by one": "bad_labels",
    "inputs too large": "bad_scale",
    "start too large": "bad_scale",
    "dead units": "no_gradient",
    "vanishing": "no_gradient",
    "one output": "no_gradient",
    "stop_gradient": "no_gradient",
    "root at 0": "bad_gradient",
}
AROUND_IT = {
    "unused leaf": "no_gradient",
    "missing value": "bad_data",
    "shuffled labels": "no_signal",
    "few noisy rows": "overfitting",
    "uphill": "bad_optimizer",
    "schedule ends": "bad_optimizer",
    "weight decay": "bad_optimizer",
    "bfloat16": "precision",
    "spike": "lr_too_high",
    "rate too high": "lr_too_high",
    "rate too low": "lr_too_low",
}
CAUSES = {"healthy": "none"} | IN_THE_CODE | AROUND_IT


@dataclasses.dataclass(frozen=True)
class Setup:
    """The inputs come first in `data`, and the labels second."""

    loss: Callable[..., Any]
    start: Any
    data: tuple[np.ndarray, ...]
    held_out: int = 400
    lr: float = 3e-3
    optimizer: Any = None  # By default, AdamW at `lr`.
    steps: int = 600
    batch_size: int | None = 64
    model_state: Any = None

    def problem(self) -> gd.Problem:
        cut = self.held_out
        data = tuple(array[cut:] for array in self.data)
        validation = tuple(array[:cut] for array in self.data) if cut else None
        return gd.Problem(self.loss, self.start, data, validation, model_state=self.model_state)

    def run(self) -> gd.Run:
        optimizer = self.optimizer or gd.AdamW(self.lr)
        return gd.minimize(self.problem(), optimizer, steps=self.steps, batch_size=self.batch_size)

    def but(self, **changes: Any) -> Setup:
        return dataclasses.replace(self, **changes)

    def with_array(self, index: int, array: np.ndarray) -> Setup:
        return self.but(data=(*self.data[:index], array, *self.data[index + 1 :]))


def plant(model: Callable[[str], Setup], fault: str) -> Setup:
    setup, random = model(fault), np.random.default_rng(1)
    (inputs, labels, *_), lr, middle = setup.data, setup.lr, setup.steps // 2
    match fault:
        case "unused leaf":
            start = {"model": setup.start, "spare": np.ones(8, "float32")}
            return setup.but(loss=lambda p, *rows: setup.loss(p["model"], *rows), start=start)
        case "missing value":
            inputs = inputs.copy()
            inputs[setup.held_out + 123].flat[2] = np.nan
            return setup.with_array(0, inputs)
        case "shuffled labels":
            return setup.with_array(0, random.permutation(inputs))
        case "few noisy rows":
            is_noisy = random.random(len(labels)) < 0.4
            is_noisy[: setup.held_out] = False
            labels = labels.copy()
            labels[is_noisy] = random.permutation(labels)[is_noisy]
            noisy = setup.with_array(1, labels)
            few = tuple(array[: setup.held_out + 200] for array in noisy.data)
            return noisy.but(data=few, steps=3 * setup.steps)
        case "uphill":
            return setup.but(optimizer=optax.chain(optax.scale_by_adam(), optax.scale(lr)))
        case "schedule ends":
            return setup.but(optimizer=optax.adamw(optax.linear_schedule(lr, 0, 30)))
        case "weight decay":
            return setup.but(optimizer=optax.adamw(lr, weight_decay=10))
        case "bfloat16":
            start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.bfloat16), setup.start)
            return setup.but(start=start, optimizer=gd.AdamW(lr / 30), steps=2 * setup.steps)
        case "spike":
            return setup.but(
                optimizer=optax.adamw(
                    lambda step: lr * jnp.where((step >= middle) & (step < middle + 3), 50, 1)
                )
            )
        case "rate too high":
            return setup.but(lr=300 * lr)
        case "rate too low":
            return setup.but(lr=lr / 1000)
    return setup
