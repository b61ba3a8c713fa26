"""The closed list of classes that a model file may hold."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")
CLASSES: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def storable[T](cls: type[T]) -> type[T]:
    """Make a frozen dataclass that saves under its class name, which is thus part of the file format.

    Fields hold None, bool, int, float, str, arrays, other storables, and tuples, lists or dicts of those.
    """
    if CLASSES.get(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"two storable classes are named {cls.__name__}")
    CLASSES[cls.__name__] = frozen = dataclass(frozen=True, eq=False)(cls)
    return frozen
