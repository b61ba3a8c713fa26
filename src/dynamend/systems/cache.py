"""Keeping a solver's output in the user's cache folder."""

import hashlib
import inspect
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from dynamend.arrays import Floats
from dynamend.errors import InputError
from dynamend.progress import log
from dynamend.store.atomic import atomic


def folder() -> Path:
    return Path(os.environ.get("DYNAMEND_CACHE") or platformdirs.user_cache_dir("dynamend"))


def cached(solver: Callable[..., Floats], *arguments: float) -> Floats:
    """`solver(*arguments)`, run again only when the arguments or the solver's source file change."""
    source = Path(inspect.getfile(solver))
    recipe = source.read_bytes() + repr((solver.__name__, [float(value) for value in arguments])).encode()
    path = folder() / f"{source.stem}-{hashlib.sha256(recipe).hexdigest()[:16]}.npz"
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return archive["values"]
    except OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
        values = solver(*arguments)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as scratch:
            np.savez(scratch, values=values)
    except OSError, InputError:
        log.warning("%s cannot be written, so this run is not cached. Set DYNAMEND_CACHE.", path.parent)
    return values
