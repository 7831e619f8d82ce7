"""The one way up the layers: a result's `plot` and `save` need packages that lie above it.

The package's `__init__`, which is above both, supplies the functions. No lower module imports it.
"""

from collections.abc import Callable
from typing import Any

load_reports: Callable[[], Any]
load_saving: Callable[[], Any]
