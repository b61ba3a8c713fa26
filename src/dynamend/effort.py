"""How hard a fit works, for both jobs."""

from typing import TypeVar

from dynamend.errors import InputError

T = TypeVar("T")
EFFORTS = ("quick", "normal", "thorough")


def check_effort(effort: str) -> None:
    if effort not in EFFORTS:
        raise InputError(f"There is no effort {effort!r}. Choose from: {', '.join(EFFORTS)}.")


def by_effort[T](effort: str, quick: T, normal: T, thorough: T) -> T:
    return (quick, normal, thorough)[EFFORTS.index(effort)]
