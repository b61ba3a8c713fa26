"""Compiling a long loop over small arrays."""

from collections.abc import Callable
from threading import Lock
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from dynamend.numerics.device import on_device

# XLA's own marks for a loop that is to be one kernel (see its SmallWhileLoopHoistingPass). Such a kernel cannot
# hold library fusions, and the older emitters compile twice as fast.
_ONE_KERNEL = {"xla_cpu_small_call": "true", "inlineable": "false"}
_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_use_fusion_emitters": False}


def on_cpu() -> bool:
    with on_device():
        return _target().platform == "cpu"


def compiled_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` in float64 on the chosen device, from NumPy arrays to NumPy arrays.

    On a CPU, XLA dispatches each operation of a loop's body anew in each pass, unless the body is tiny. As one
    kernel the loop runs several times faster, on the calling thread's core, and compiles sooner.
    """
    programs: dict[Any, Any] = {}
    compiling = Lock()  # so that threads do not each compile the same

    def run(*arguments: Any) -> Any:
        with on_device(double=True):
            key = _target(), *(leaf.shape for leaf in jax.tree.leaves(arguments))
            if key not in programs:
                with compiling:
                    programs[key] = programs.get(key) or _program(function, arguments)
            return jax.device_get(programs[key](*arguments))

    return run


def _target() -> Any:
    return jax.config.jax_default_device or jax.local_devices()[0]  # type: ignore[attr-defined]


def _program(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    def marked(*arguments: Any) -> Any:
        return set_xla_metadata(jax.jit(function)(*arguments), **_ONE_KERNEL)

    if _target().platform == "cpu":
        try:
            return jax.jit(marked).lower(*arguments).compile(_OPTIONS)
        except jax.errors.JaxRuntimeError:  # the marks and options are not promised to every release
            pass
    return jax.jit(function)
