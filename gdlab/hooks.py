"""The one way up the layers: a result's `plot` and `report` need `reports`, which lies above it.

The package's `__init__`, which is above both, supplies the function. No lower module imports it.
"""

from collections.abc import Callable
from typing import Any

load_reports: Callable[[], Any]
