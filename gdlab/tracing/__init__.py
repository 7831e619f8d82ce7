"""A user's functions as data: what they compute now, whatever is changed later."""

from gdlab.tracing.pinning import pinned
from gdlab.tracing.snapshot import Snapshot
from gdlab.tracing.traces import Traced, pure, recipe_of, shapes_of, trace, untraceable

__all__ = ["Snapshot", "Traced", "pinned", "pure", "recipe_of", "shapes_of", "trace", "untraceable"]
