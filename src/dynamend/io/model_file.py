"""Model files: a zip of versioned JSON and `.npy` arrays. Nothing in one is ever run."""

import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from os import PathLike
from typing import Any

import numpy as np

from dynamend.errors import InputError
from dynamend.io.atomic import atomic
from dynamend.storable import CLASSES

FORMAT_VERSION = 1
_HEADER = "model.json"


def write(path: str | PathLike[str], kind: str, model: object) -> None:
    arrays: list[np.ndarray] = []
    header = {"format": "dynamend", "version": FORMAT_VERSION, "kind": kind, "model": _encode(model, arrays)}
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # ZipInfo's fixed date makes equal models equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def is_model(path: str | PathLike[str]) -> bool:
    return str(path).endswith(".dyn") or (zipfile.is_zipfile(path) and zipfile.Path(path, _HEADER).exists())


def read(path: str | PathLike[str], prepare: Callable[[str], object]) -> Any:
    """`prepare` gets the model's kind, and imports the classes of that kind."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path}: saved by a newer dynamend (format {header['version']}; this one reads up to "
                    f"{FORMAT_VERSION}). Upgrade dynamend."
                )
            prepare(header["kind"])
            return _decode(header["model"], archive)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot open the model ({error.strerror}). Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: not a dynamend model, or damaged ({error}). Restore the file or fit the model again."
        ) from error


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        known = [number for number, array in enumerate(arrays) if array is value]
        if not known:
            arrays.append(value)
        return {"array": known[0] if known else len(arrays) - 1}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if not is_dataclass(value) or CLASSES.get(type(value).__name__) is not type(value):
        raise TypeError(f"{type(value).__name__} is not storable")
    stored = [field.name for field in fields(value) if field.metadata.get("stored", True)]
    return {"class": type(value).__name__, "fields": {n: _encode(getattr(value, n), arrays) for n in stored}}


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    match node:
        case {"array": number}:
            with archive.open(f"{number}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": dict(items)}:
            return {key: _decode(item, archive) for key, item in items.items()}
        case {"class": name, "fields": items}:
            return CLASSES[name](**_decode({"dict": items}, archive))
        case list():
            return [_decode(item, archive) for item in node]
    return node
