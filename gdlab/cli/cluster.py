"""The connection to a Dask cluster."""

import contextlib
from collections.abc import Iterator
from typing import Any

from gdlab.errors import InputError

SECONDS_TO_CONNECT = 3


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[dict[str, Any]]:
    """The keyword that sends a verb's runs to this scheduler; none without an address."""
    if address is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. In gdlab's folder, run: pip install '.[cluster]'"
        ) from None
    if not address.strip():  # Dask would start a cluster of its own.
        raise InputError("--scheduler needs an address, as in tcp://host:8786.")
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except OSError as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}. Is it running?") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot use the scheduler {address}: {error}") from error
    with client:
        yield {"executor": client}
