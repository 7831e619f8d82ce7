"""Settings for the whole process, which only the command line may make."""

import contextlib
import os
import sys
import warnings
from pathlib import Path

MOST_CACHED_PROGRAMS = 2000


def keep_compiled_programs() -> None:
    """Have JAX, once imported, keep what it compiles for the next command."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            folder = _private_folder(_cache_home() / "gdlab")
            _prune(folder)
        except (OSError, RuntimeError):  # Without a cache, every command compiles afresh.
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "0")
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _cache_home() -> Path:
    chosen = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME", "")
    if os.path.isabs(chosen):
        return Path(chosen)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")


def _private_folder(folder: Path) -> Path:
    """Whoever can write a compiled program can run code as this user."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix":
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError(f"Others can write to {folder}")
        folder.chmod(0o700)
    return folder


def _prune(folder: Path) -> None:
    programs = [entry for entry in os.scandir(folder) if entry.name.endswith("-cache")]
    if len(programs) > MOST_CACHED_PROGRAMS:
        with contextlib.suppress(FileNotFoundError):  # Another command may be pruning too.
            programs.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in programs[: len(programs) // 2]:
                os.unlink(entry)
