"""A result as a new time folder of an OpenFOAM case, or as a new case with all its times."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import companions, is_probability
from dynamend.errors import InputError
from dynamend.io.components import arrays_of, component_names
from dynamend.io.conventions import variable_name
from dynamend.io.formats.openfoam import CaseGeometry, cell_count, is_decomposed, patch_types, time_folders
from dynamend.io.formats.openfoam_fields import FieldFile
from dynamend.io.write.meshed import Frames
from dynamend.io.write.saving import TIME_FOLDER, case_of, format_of

_FLUXES = ("phi", "Uf", "rhoUf")  # a solver works them out from U if they are absent
_SINGLE = 3e-7  # VTK reads in single precision


class CaseWriter:
    def __init__(self, frames: Frames, path: Path) -> None:
        if not isinstance(geometry := frames.geometry, CaseGeometry):
            raise InputError(
                f"{path}: needs the cells and boundary conditions of an OpenFOAM case. Give the case's folder as "
                "the simulation, without --at, or write .vtu."
            )
        self.frames, self.case, self.whole = frames, geometry.folder, format_of(path) != TIME_FOLDER
        if is_decomposed(self.case):
            raise InputError(
                f"{self.case}: is decomposed, and only whole cases are written. Run reconstructPar, or write .pvd."
            )
        home = self.case if self.whole else case_of(path)
        if not home.samefile(self.case) and (count := cell_count(home)) != len(frames.sites):
            raise InputError(
                f"{home}: has {count:,} cells, but the simulation has {len(frames.sites):,}. Write into a case "
                "with the same mesh."
            )
        self.times = np.array([geometry.time]) if frames.times is None else frames.times

    def __call__(self, path: Path) -> None:
        if (
            not self.whole
        ):  # the last time up to the folder's; one before them all starts a new run from the end
            frame = np.searchsorted(self.times, float(path.name) * (1 + 1e-9), "right") - 1
            return self._write_time(int(frame) % len(self.times), path)
        for part in ("constant", "system"):
            shutil.copytree(self.case / part, path / part, ignore=shutil.ignore_patterns(".dynamend-*"))
        for frame in range(len(self.times)):
            self._write_time(frame, path / self._source(frame).name)
        return (path / "case.foam").touch()  # for ParaView

    def _source(self, frame: int) -> Path:
        folders = time_folders(self.case)
        return folders[min(folders, key=lambda time: abs(time - self.times[frame]))]

    def _write_time(self, frame: int, folder: Path) -> None:
        folder.mkdir()
        source, changed = self._source(frame), set()
        files = {path.name.removesuffix(".gz"): path for path in source.iterdir()}
        for name, path in files.items():
            if not (path.is_file() and (file := FieldFile.read(path))):
                continue
            parts = component_names(name, file.width, files)
            if added := [each for part in parts for each in self._added(part, files)]:
                file.write(folder / path.name, self._merged(file, parts, frame))
                self._write_added(added, parts, file, frame, folder)
                changed.add(name)
        stale = changed | (set(_FLUXES) if "U" in changed else set())
        for name, path in files.items():
            if re.sub(r"(_0)+$", "", name) not in stale and not (folder / path.name).exists():
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)
        _retime(folder, source.name)

    def _added(self, name: str, files: Collection[str]) -> list[str]:
        """The columns that a variable gained, if it was corrected. A file of the user's own is none of them."""
        found = companions(name, self.frames.fields)
        return [each for each in found if each not in files] if name + "_lower" in found else []

    def _merged(self, file: FieldFile, parts: list[str], frame: int) -> Floats:
        """Values that were not changed keep all their digits."""
        values = np.broadcast_to(file.values(), (len(self.frames.sites), file.width)).copy()
        for column, part in zip(values.T, parts, strict=True):
            if part in self.frames.fields:
                new = self.frames.values(part, frame)
                np.copyto(column, new, where=np.isfinite(new) & ~np.isclose(new, column, _SINGLE, 0))
        return values

    def _write_added(
        self, names: list[str], parts: list[str], like: FieldFile, frame: int, folder: Path
    ) -> None:
        patches = patch_types(self.case)
        known = [part for part in parts if part in self.frames.fields]
        for name, own in arrays_of([*names, *known], self.frames.sites.axes).items():
            if set(own) & set(names):
                columns = [self.frames.values(part, frame) if part else 0.0 for part in own]
                dimensions = "[0 0 0 0 0 0 0]" if is_probability(name) else like.dimensions
                file = FieldFile.new(
                    variable_name(name), len(own), dimensions, patches, like.dtype is not None
                )
                # A solver traps NaN.
                file.write(
                    folder / variable_name(name),
                    np.nan_to_num(np.column_stack(np.broadcast_arrays(*columns))),
                )


def _retime(folder: Path, old: str) -> None:
    """OpenFOAM compares the time in this dictionary with the folder's name."""
    if folder.name != old and (path := folder / "uniform" / "time").exists():
        text = re.sub(rb"(?m)^(value\s+)[^;]+", rb"\g<1>" + folder.name.encode(), path.read_bytes())
        path.write_bytes(re.sub(rb"(?m)^(name\s+)[^;]+", rb'\g<1>"' + folder.name.encode() + b'"', text))
