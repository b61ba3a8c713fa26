"""Writing so that a final name never holds half a file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynamend.errors import InputError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same name, which replaces `path` only if the block succeeds."""
    final = Path(path)
    try:
        folder = Path(tempfile.mkdtemp(prefix=".dynamend-", dir=final.parent))
    except OSError as error:
        raise InputError(f"{final}: cannot write there ({error.strerror}). Choose another folder.") from error
    try:
        scratch = folder / final.name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(final)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
