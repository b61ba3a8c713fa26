"""Where compiled code runs: the choice is made once, and every use of JAX enters `on_device`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from dynamend.errors import InputError

_chosen: ContextVar[Any] = ContextVar("device", default=None)


@contextmanager
def device(name: str = "auto") -> Iterator[None]:
    """Within this block, train and roll out on "cpu", "gpu" or one of several, such as "gpu:1".

    "auto" leaves it to JAX, which takes a GPU if it sees one.
    """
    token = _chosen.set(None if name == "auto" else _named(name))
    try:
        yield
    finally:
        _chosen.reset(token)


@contextmanager
def on_device(double: bool = False) -> Iterator[None]:
    """JAX's settings hold for one thread, so enter this in each. `double` allows float64."""
    import jax

    # By default a GPU multiplies float32 with 10 bits of mantissa, and would not match the CPU.
    with (
        jax.default_matmul_precision("highest"),
        jax.enable_x64(double),
        nullcontext() if _chosen.get() is None else jax.default_device(_chosen.get()),
    ):
        yield


def _named(name: str) -> Any:
    if not (parts := re.fullmatch(r"(cpu|gpu)(?::(\d{1,4}))?", name)):
        raise InputError(f"There is no device {name!r}. Choose from: auto, cpu, gpu, gpu:1 and so on.")
    import jax

    try:
        return jax.local_devices(backend=parts[1])[int(parts[2] or 0)]
    except RuntimeError, IndexError:
        raise InputError(
            f"--device {name}: JAX sees only {', '.join(map(str, jax.local_devices()))}. A GPU needs a build of "
            'JAX for it, such as pip install "jax[cuda13]". Or leave the option out.'
        ) from None
