"""The methods, one a file, in the order that `auto` tries them.

A method's module has `propose(task) -> Iterator[Candidate]`. One that `auto` may use also has
`worth_trying(task) -> bool`, which sees the errors of the methods before it.
"""

from importlib import import_module
from types import ModuleType

METHODS = {
    "basis": "basis",
    "field": "field",
    "sparse": "sparse",
    "delay": "delay",
    "network": "network",
    "neural-field": "neural_field",
    "state-space": "state_space",
    "linear": "linear",
    "kernel": "kernel",
    "prior": "prior",
    "hierarchical": "hierarchical",
    "lecture": "lecture",
    "stencil": "stencil",
    "pod": "pod",
}
FOR_GRIDS = ("stencil", "pod")  # these learn fields, and no other does


def method(name: str) -> ModuleType:
    return import_module(f"{__name__}.{METHODS[name]}")
