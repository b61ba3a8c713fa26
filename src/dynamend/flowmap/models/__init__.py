"""The methods, one a file, in the order that `auto` tries them.

A method's module has `propose(task) -> Iterator[Candidate]`. One that `auto` may use also has
`worth_trying(task) -> bool`, which sees the errors of the methods before it.
"""

from importlib import import_module
from types import ModuleType

METHODS = {
    "basis": "polynomial.basis",
    "field": "ode.field",
    "sparse": "ode.sparse",
    "delay": "delay.polynomial",
    "stochastic": "stochastic.method",
    "network": "network.residual",
    "neural-field": "ode.neural_field",
    "state-space": "state_space.method",
    "linear": "delay.linear",
    "kernel": "delay.kernel",
    "analogues": "delay.analogues",
    "prior": "hybrid.remainder",
    "hierarchical": "network.hierarchical",
    "lecture": "network.lecture",
    "pde": "grid.pde",
    "stencil": "grid.stencil",
    "convolution": "grid.convolution",
    "pod": "grid.pod",
}
WITH_MEMORY = (
    "delay",
    "state-space",
    "linear",
    "kernel",
    "analogues",
)  # uneven records are resampled for these
FOR_GRIDS = ("pde", "stencil", "convolution", "pod")  # these learn fields, and no other does


def method(name: str) -> ModuleType:
    return import_module(f"{__name__}.{METHODS[name]}")
