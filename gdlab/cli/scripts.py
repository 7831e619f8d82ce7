"""Objects from the user's own Python files, named as `file.py:name`."""

import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from gdlab.errors import InputError, unknown_name

_REFERENCE = re.compile(r"(?P<file>.+\.py)(?::(?P<name>\w*))?")


def file_of(reference: str) -> str | None:
    """The file of `file.py:name`; None for any other text."""
    match = _REFERENCE.fullmatch(reference)
    return match["file"] if match else None


def load(reference: str, default_name: str) -> Any:
    """Run the file, as an import would, and give the object of that name."""
    file = file_of(reference) or reference
    return named(contents(file), reference[len(file) + 1 :] or default_name, file)


def contents(file: str) -> dict[str, Any]:
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {file}.")
    sys.path.append(str(path.resolve().parent))  # For the modules beside it.
    return guarded(file, runpy.run_path, str(path))


def named(objects: dict[str, Any], name: str, file: str) -> Any:
    if name not in objects:
        public = [key for key in objects if not key.startswith("_")]
        raise unknown_name(f"object in {file} named", name, public)
    return objects[name]


def guarded(file: str, function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call the user's code. If it fails, that is bad input: say where, without a traceback."""
    try:
        return function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(file).name]
        where = f"{file}, line {lines[-1]}" if lines else file
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{where}: {kind}{error!s:.400}") from error
