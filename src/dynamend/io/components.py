"""The names of a vector's or a tensor's components as variables, and the arrays that such variables make up."""

import re
from collections.abc import Collection, Sequence

from dynamend.io.conventions import variable_name

# What a correction adds in the variable's own units. A probability is no component of anything.
_STATISTIC = r"_(?:std|lower|upper|q[\d.]+)"


def component_names(name: str, width: int, others: Collection[str] = ()) -> list[str]:
    """U_x, U_y and U_z for U. Beside a corrected U, those of U_std are U_x_std and so on."""
    found = re.fullmatch(rf"(.+)({_STATISTIC})", name)
    corrected = found and all(found[1] + end in others for end in ("", "_std", "_lower", "_upper"))
    stem, suffix = found.groups() if found and corrected else (name, "")
    parts = [""] if width == 1 else [f"_{'xyz'[k] if width <= 3 else k}" for k in range(width)]
    return [variable_name(stem + part + suffix) for part in parts]


def arrays_of(names: Sequence[str], axes: Collection[str]) -> dict[str, list[str | None]]:
    """Each array's components, where None stands for zeros. A vector needs all those along the sites' `axes`."""
    needed = [{"lon": "x", "lat": "y"}.get(axis, axis) for axis in axes]
    arrays: dict[str, list[str | None]] = {}
    left = dict.fromkeys(names)
    for name in names:
        found = re.fullmatch(rf"(.+)_[xy0]({_STATISTIC})?", name)
        if not found or name not in left or (whole := found[1] + (suffix := found[2] or "")) in names:
            continue
        vector, numbered = ([f"{found[1]}_{part}{suffix}" for part in parts] for parts in ("xyz", range(10)))
        tensor = [each for each in numbered if each in left]
        if len(tensor) in (6, 9) and tensor == numbered[: len(tensor)]:
            arrays[whole] = list(tensor)
        elif sum(each in left for each in vector) > 1 and all(vector["xyz".index(a)] in left for a in needed):
            # Across a flat mesh, the component that was not corrected has no spread.
            plain = [f"{found[1]}_{axis}" * (suffix != "_std") for axis in "xyz"]
            arrays[whole] = [
                a if a in names else b if b in names else None for a, b in zip(vector, plain, strict=True)
            ]
            tensor = vector
        else:
            continue
        for each in tensor:
            left.pop(each, None)
    return arrays | {name: [name] for name in left}
