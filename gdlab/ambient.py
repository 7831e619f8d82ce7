"""JAX's settings that hold for one thread alone, to carry to the threads that do its work."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

# Those that change what a program computes. gdlab sets the precision itself.
NUMERICAL = (
    "default_prng_impl",
    "threefry_partitionable",
    "default_matmul_precision",
    "numpy_dtype_promotion",
)


class Ambient(NamedTuple):
    numerical: tuple[Any, ...]
    mesh: Any = None

    @classmethod
    def current(cls) -> Ambient:
        values = tuple(getattr(jax.config, f"jax_{name}") for name in NUMERICAL)
        try:
            return cls(values, jax.sharding.get_mesh() if has_mesh() else None)
        except ValueError:  # Inside `jit`, which keeps its own mesh.
            return cls(values)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, value in zip(NUMERICAL, self.numerical, strict=True):
                stack.enter_context(getattr(jax, name)(value))
            if self.mesh and self.mesh.abstract_mesh != jax.sharding.get_abstract_mesh():
                stack.enter_context(jax.set_mesh(self.mesh))
            yield


def devices() -> list[Any]:
    """Those that the caller allows. Under a mesh there is one place to work: the whole mesh."""
    chosen = jax.default_device.value
    if chosen is not None:
        return jax.local_devices(backend=chosen)[:1] if isinstance(chosen, str) else [chosen]
    return jax.local_devices()[: 1 if has_mesh() else None]


def has_mesh() -> bool:
    return not jax.sharding.get_abstract_mesh().empty


def put(tree: Any, device: Any) -> Any:
    """On the device, unless a mesh decides where it goes."""
    return jax.device_put(tree, None if has_mesh() else device)
