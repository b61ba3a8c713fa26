"""Writing a corrected archive or ensemble through scratch files, so that none is ever whole in memory."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from dynamend.correction.estimates import Estimates
from dynamend.correction.parts import Part
from dynamend.io.interpret.members import columns_of
from dynamend.io.read.files import open_data
from dynamend.io.read.layouts import Opened
from dynamend.io.reading import Data, Reading
from dynamend.io.write import output
from dynamend.io.write.saving import GRIDDED, format_of, save_data


def write_streamed(
    simulation: Opened,
    found: Sequence[tuple[Part, Estimates]],
    with_members: Callable[[Data], Data],
    path: str | PathLike[str],
    reading: Reading,
) -> None:
    """For a dataset. Each part's corrected mean goes to a file, from which the result is made box by box."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".dynamend-", dir=Path(path).parent))
        means: list[Any] = []
        for part, estimates in found:
            scratch = Path(folder) / f"{part.number}.nc"
            output.write_corrected(part.simulation, estimates.blocks(), scratch, reading)
            means.append(stack.enter_context(open_data(scratch, reading)))
        bands = [part.band for part, _ in found if part.band]
        result = (
            simulation.archive.assembled(bands, means, lazy=True)
            if bands and simulation.archive
            else means[0]
        )
        result = with_members(result) if simulation.members else result
        if format_of(path) not in GRIDDED:
            return save_data(result, path, reading)
        names = [each for name in found[0][1].applications for each in columns_of(name, result.variables)]
        names = [name for name in names if not result.variables[name].chunks]
        return _write_in_boxes(result, names, [simulation.members.axis] if simulation.members else [], path)


def _write_in_boxes(data: Any, names: list[str], whole: list[str], path: str | PathLike[str]) -> None:
    """A box has all members, since each is dressed among the others."""
    from dynamend.io.boxes import all_of, boxes
    from dynamend.io.write import gridded_output

    def fill(arrays: Mapping[str, Any]) -> None:
        for name in names:
            for box in boxes(all_of(data.variables[name].sizes), whole):
                arrays[name][(*box.values(),)] = data.variables[name].isel(box).values

    first = next((dim for name in names for dim in data.variables[name].dims if dim not in whole), None)
    gridded_output.write(data, path, names, fill, first)
