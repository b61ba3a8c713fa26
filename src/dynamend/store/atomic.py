"""Writing so that a final name never holds half a file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dynamend.errors import InputError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same name, which replaces `path` only if the block succeeds.

    A link stays a link, and its target is replaced. A file keeps its permissions, and its owner if that is allowed.
    """
    final = Path(path).resolve()
    try:
        folder = Path(tempfile.mkdtemp(prefix=".dynamend-", dir=final.parent))
    except OSError as error:
        raise InputError(f"{path}: cannot write there ({error.strerror}). Choose another folder.") from error
    try:
        scratch = folder / Path(path).name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        keep_permissions(final, scratch)
        scratch.replace(final)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def keep_permissions(old: Path, new: Path) -> None:
    if old.exists():
        with suppress(PermissionError, AttributeError):  # Windows has no chown
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
        shutil.copymode(old, new)
