"""Model files: a zip of versioned JSON and `.npy` arrays. Nothing in one is ever run."""

import json
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from math import prod
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from dynamend.errors import InputError
from dynamend.store import format1
from dynamend.store.atomic import atomic
from dynamend.store.schema import RECORDS, TAGS, stored_fields

type Migration = Callable[[str, dict[str, Any]], Any]

FORMAT_VERSION = 2
_HEADER = "model.json"


def write(path: str | PathLike[str], kind: str, model: object) -> None:
    require_replaceable(path)
    arrays: list[np.ndarray] = []
    header = {"format": "dynamend", "version": FORMAT_VERSION, "kind": kind, "model": _encode(model, arrays)}
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # ZipInfo's fixed date makes equal models equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def require_replaceable(path: str | PathLike[str]) -> None:
    """A model takes only another's place. A forgotten name after -o would otherwise cost a table."""
    if Path(path).is_file() and Path(path).stat().st_size and not is_model(path):
        raise InputError(
            f"{path}: exists and is not a model, so it is not replaced by one. Choose another name."
        )


def is_model(path: str | PathLike[str]) -> bool:
    return str(path).endswith(".dyn") or (zipfile.is_zipfile(path) and zipfile.Path(path, _HEADER).exists())


def read(
    path: str | PathLike[str], prepare: Callable[[str], object], migrate: Migration = format1.record
) -> Any:
    """`prepare` gets the file's kind, and imports its records. `migrate` builds those of format 1."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path}: saved by a newer dynamend (format {header['version']}; this one reads up to "
                    f"{FORMAT_VERSION}). Upgrade dynamend."
                )
            prepare(header["kind"])

            @cache
            def array(number: int) -> np.ndarray:
                with archive.open(f"{number}.npy") as member:
                    _check_size(member, archive.getinfo(f"{number}.npy").file_size)
                    return np.lib.format.read_array(member, allow_pickle=False)

            return _decode(header["model"], array, migrate)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot open the model ({error.strerror}). Check the path.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        AttributeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{path}: not a dynamend model, or damaged ({error}). Restore the file or fit the model again."
        ) from error


def _check_size(member: IO[bytes], size: int) -> None:
    """NumPy sets aside what the header claims before it reads."""
    first = np.lib.format.read_magic(member) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
        member
    )
    if prod(shape) * dtype.itemsize > size:
        raise ValueError("an array is shorter than its header says")
    member.seek(0)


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
    if type(value) not in TAGS:
        raise TypeError(f"{type(value).__name__} is not storable")
    fields = {name: _encode(getattr(value, name), arrays) for name in stored_fields(value)}
    return {"tag": TAGS[type(value)], "fields": fields}


def _decode(node: Any, array: Callable[[int], np.ndarray], migrate: Migration) -> Any:
    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, array, migrate) for key, item in items.items()}

    match node:
        case {"array": number}:
            return array(number)
        case {"tuple": items}:
            return tuple(_decode(items, array, migrate))
        case {"dict": dict(items)}:
            return each(items)
        case {"tag": tag, "fields": dict(items)}:
            return RECORDS[tag](**each(items))
        case {"class": name, "fields": dict(items)}:
            return migrate(name, each(items))
        case list():
            return [_decode(item, array, migrate) for item in node]
    return node
