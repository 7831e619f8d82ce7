"""Compiled programs, kept between commands. Only the command line may set this for a process."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

MOST_BYTES = 50_000_000
TROUBLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)")


def keep_compiled_programs() -> None:
    """Have JAX, once imported, keep what it compiles for the next command."""
    is_own = "JAX_COMPILATION_CACHE_DIR" not in os.environ
    if is_own:
        try:
            own = _private(platformdirs.user_cache_path("gdlab", appauthor=False))
        except OSError, RuntimeError:  # Without a cache, every command compiles afresh.
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(own)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "0")
    folder = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    warnings.filterwarnings("always", TROUBLE.pattern)
    warnings.showwarning = functools.partial(_repair, folder, is_own, warnings.showwarning)


def _private(folder: Path) -> Path:
    """Whoever can write a compiled program can run code as this user."""
    if not folder.is_absolute():
        raise OSError(f"{folder} is another folder in every command")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix":
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError(f"Others can write to {folder}")
        folder.chmod(0o700)
    return folder


def _repair(
    folder: Path, is_own: bool, show: Callable[..., None], message: Warning | str, *details: Any
) -> None:
    """JAX warns of a damaged entry and compiles again, but never writes over it: so delete it."""
    trouble = TROUBLE.match(str(message))
    if not trouble:
        return show(message, *details)
    if trouble[1] == "reading":  # The warning names only the function.
        damaged = list(folder.glob(f"{trouble[2]}-*-cache"))
    else:  # One entry without its time of last use stops JAX from writing any other.
        entries = folder.glob("*-cache") if is_own else ()
        damaged = [entry for entry in entries if not _time_of_use(entry).exists()]
    for entry in damaged:
        with contextlib.suppress(OSError):
            entry.unlink()
            _time_of_use(entry).unlink()


def _time_of_use(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("cache") + "atime")
