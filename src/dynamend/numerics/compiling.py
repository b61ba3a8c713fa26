"""Compiling array code for the chosen device. On a CPU each call keeps to its thread's core.

Our arrays are too small for XLA to share out, so the cores are filled by `in_threads` instead.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from dynamend.numerics.device import on_device
from dynamend.numerics.threads import stop_if_abandoned

_OWN_CORE = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_prefer_vector_width": 512}
_NO_LIBRARY_FUSIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
# XLA's own marks for a loop that is to be one kernel (see its SmallWhileLoopHoistingPass). Such a kernel cannot
# hold library fusions, and the older emitters compile twice as fast.
_ONE_KERNEL = {"xla_cpu_small_call": "true", "inlineable": "false"}
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}


def on_cpu() -> bool:
    with on_device():
        return bool(_target().platform == "cpu")


def compiled_products(function: Callable[..., Any], double: bool = False) -> Callable[..., Any]:
    """`jax.jit` for a network, with NumPy results."""
    return _compiled(function, double, function, _OWN_CORE | _NO_LIBRARY_FUSIONS)


def compiled_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` in float64 for a long loop over small arrays, with NumPy results.

    On a CPU, XLA dispatches each operation of a loop's body anew in each pass, unless the body is tiny. As one
    kernel the loop runs several times faster, and compiles sooner.
    """

    def marked(*arguments: Any) -> Any:
        return set_xla_metadata(jax.jit(function)(*arguments), **_ONE_KERNEL)

    return _compiled(function, True, marked, _NO_LIBRARY_FUSIONS | _OLDER_EMITTERS)


def _compiled(
    function: Callable[..., Any], double: bool, for_cpu: Callable[..., Any], options: dict[str, Any]
) -> Callable[..., Any]:
    programs: dict[Any, Any] = {}
    compiling = Lock()  # so that threads do not each compile the same

    def program(arguments: tuple[Any, ...]) -> Any:
        if _target().platform == "cpu":
            try:
                return jax.jit(for_cpu).lower(*arguments).compile(options)
            except jax.errors.JaxRuntimeError:  # the marks and options are not promised to every release
                pass
        return jax.jit(function)

    def run(*arguments: Any) -> Any:
        stop_if_abandoned()
        with on_device(double):
            leaves, structure = jax.tree.flatten(arguments)
            key = _target(), structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
            if key not in programs:
                with compiling:
                    programs[key] = programs.get(key) or program(arguments)
            return jax.device_get(programs[key](*arguments))

    return run


def _target() -> Any:
    chosen = jax.config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
