"""One run on several devices. JAX splits each batch's rows, and does all the communication."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def is_sharded(array: Any) -> bool:
    is_concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return is_concrete and len(array.sharding.device_set) > 1


def in_place(array: jax.Array) -> jax.Array:
    """The same buffers under a mesh with automatic axes, so that one trace suits any layout."""
    sharding = array.sharding
    if not isinstance(sharding, NamedSharding):
        return array
    mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)  # type: ignore[arg-type]
    return jax.device_put(array, NamedSharding(mesh, sharding.spec))


def users_mesh(tree: Any) -> Any:
    """That of the first array which the user has sharded, if any."""
    return next((a.sharding.mesh for a in jax.tree.leaves(tree) if is_sharded(a)), None)


def mesh_of(devices: list[Any]) -> Mesh:
    return Mesh(np.array(devices), ("rows",))


def placed(tree: Any, mesh: Mesh) -> Any:
    """Each array whole on every device, unless it is sharded already."""
    whole = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(lambda a: a if is_sharded(a) else jax.device_put(a, whole), tree)


def split_by_rows(rows: Any, mesh: Mesh) -> Any:
    return jax.lax.with_sharding_constraint(
        rows, NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    )


def kept_whole(tree: Any, mesh: Mesh) -> Any:
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))
