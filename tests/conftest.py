import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def reference_data():
    """The folder of public reference tables, which the project does not hold."""
    folder = os.environ.get("GDLAB_REFERENCE_DATA")
    if not folder:
        pytest.skip("GDLAB_REFERENCE_DATA is not set")
    return Path(folder)
