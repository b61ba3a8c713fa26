"""A function in the user's own Python file, named on the command line as FILE.py:NAME."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dynamend.errors import InputError
from dynamend.io.names import listed

_EXAMPLES = {"--prior": "rate", "--solver": "step"}


def function_file(reference: str, option: str = "--prior") -> Path:
    file, _, name = reference.rpartition(":")
    if not (file and name.isidentifier()):
        raise InputError(
            f"{option} {reference}: write it as FILE.py:NAME, such as model.py:{_EXAMPLES[option]}."
        )
    return Path(file).expanduser()


def read_function(reference: str, option: str = "--prior") -> Callable[..., Any]:
    """Run the file, with its folder on the import path as for a script, and pick the function."""
    path, name = function_file(reference, option), reference.rpartition(":")[2]
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path given to {option}.")
    sys.path.append(str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(
            f"{path}: running it failed ({type(error).__name__}: {error}). Mend the file."
        ) from error
    if not callable(names.get(name)):
        found = listed(key for key, value in names.items() if callable(value))
        raise InputError(f"{path}: has no function {name!r}. It has: {found}.")
    return names[name]
