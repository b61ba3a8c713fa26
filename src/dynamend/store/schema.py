"""The closed list of records that a file may hold, each under a tag that never changes."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

RECORDS: dict[str, type] = {}
TAGS: dict[type, str] = {}
UNSTORED = {"stored": False}  # the metadata of a field that stays out of files


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def storable[T](tag: str) -> Callable[[type[T]], type[T]]:
    """Make a frozen dataclass that saves under `tag`, whatever the class is called and wherever it lives.

    Fields hold None, bool, int, float, str, arrays, other records, and tuples, lists or dicts of those.
    """

    def register(cls: type[T]) -> type[T]:
        if RECORDS.get(tag, cls).__module__ != cls.__module__:
            raise TypeError(f"two records have the tag {tag}")
        RECORDS[tag] = record = dataclass(frozen=True, eq=False)(cls)
        TAGS[record] = tag
        return record

    return register


def stored_fields(record: Any) -> list[str]:
    return [each.name for each in fields(record) if each.metadata.get("stored", True)]
