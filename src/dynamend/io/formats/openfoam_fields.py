"""An OpenFOAM field's file. Only its `internalField` is ever changed, so boundary conditions stay as they are."""

import gzip
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dynamend.arrays import Floats
from dynamend.io.formats.openfoam import contents

_WIDTHS = {"scalar": 1, "vector": 3, "symmTensor": 6, "tensor": 9}
_FROM_VTK = {6: [0, 3, 5, 1, 4, 2]}  # VTK lists a symmetric tensor's diagonal first
_CONSTRAINTS = re.compile(r"empty|wedge|symmetry\w*|\w*[cC]yclic\w*|overset|nonConformal\w*")
_HEADER = re.compile(rb"FoamFile\s*\{([^}]*)\}")
_ENTRY = re.compile(rb"(?s)/\*.*?\*/|//[^\n]*|(?<![\w$:{/.])(internalField)\s+")
_LIST = re.compile(rb"nonuniform\s+List<\w+>\s*(\d+)\s*\(")


@dataclass(frozen=True)
class FieldFile:
    """The `entry` of the internal field lies between the bytes `before` and `after`.

    `dtype` is that of the numbers in a binary file, and None in a text.
    """

    before: bytes
    entry: bytes
    after: bytes
    kind: str
    dtype: np.dtype | None

    @classmethod
    def read(cls, path: Path) -> FieldFile | None:
        """None if it is no field of cell values."""
        text = contents(path)
        header = found[1] if (found := _HEADER.search(text, 0, 10_000)) else b""
        kinds = [k for k in _WIDTHS if re.search(rf"class\s+vol{k}Field\s*;".encode(), header, re.IGNORECASE)]
        if not kinds or not (key := next((found for found in _ENTRY.finditer(text) if found[1]), None)):
            return None
        dtype, start, end = None, key.end(), key.end()
        if re.search(rb"format\s+binary", header):
            dtype = np.dtype((">" if b"MSB" in header else "<") + ("f4" if b"scalar=32" in header else "f8"))
            if listed := _LIST.match(text, start):  # its bytes may spell a semicolon
                end = listed.end() + int(listed[1]) * _WIDTHS[kinds[0]] * dtype.itemsize
        end = text.index(b";", end)
        return cls(text[:start], text[start:end], text[end:], kinds[0], dtype)

    @property
    def width(self) -> int:
        return _WIDTHS[self.kind]

    @property
    def dimensions(self) -> str:
        found = re.search(rb"dimensions\s*(\[[^\]]*\])", self.before + self.after)
        return found[1].decode("latin-1") if found else "[0 0 0 0 0 0 0]"

    def values(self) -> Floats:
        """(cell, component) in VTK's order. One row if uniform, and NaN if only OpenFOAM can work them out."""
        listed = _LIST.match(self.entry)
        if listed and self.dtype is not None:
            numbers = np.frombuffer(self.entry, self.dtype, int(listed[1]) * self.width, listed.end())
        else:
            words = self.entry[listed.end() :] if listed else self.entry.removeprefix(b"uniform")
            try:
                numbers = np.fromstring(words.translate(bytes.maketrans(b"()", b"  ")), sep=" ")
            except ValueError:
                numbers = np.full(self.width, np.nan)
        return numbers.reshape(-1, self.width)[:, np.argsort(_order(self.width))].astype(float)

    def write(self, path: Path, values: Floats) -> None:
        values = values[:, _order(self.width)]
        if self.dtype is not None:
            body = values.astype(self.dtype).tobytes()
        else:
            rows = (" ".join(map(repr, row)) for row in values.tolist())
            body = "".join(f"\n({row})" if self.width > 1 else f"\n{row}" for row in rows).encode() + b"\n"
        # A patch that took its value from the internal field keeps the old one.
        after = re.sub(rb"\$\{?[:/]?internalField\b\}?", lambda _: self.entry, self.after)
        text = self.before + f"nonuniform List<{self.kind}>\n{len(values)}\n(".encode() + body + b")" + after
        path.write_bytes(gzip.compress(text, 6) if path.suffix == ".gz" else text)

    @classmethod
    def new(
        cls, name: str, width: int, dimensions: str, patches: Mapping[str, str], binary: bool
    ) -> FieldFile:
        """A field that no solver reads. `patches` are the mesh's, with their types."""
        kind = next(kind for kind, each in _WIDTHS.items() if each == width)
        before = (
            f"FoamFile\n{{\n    version 2.0;\n    format {'binary' if binary else 'ascii'};\n"
            f"    class vol{kind[0].upper()}{kind[1:]}Field;\n    object {name};\n}}\n\n"
            f"dimensions {dimensions};\n\ninternalField "
        )
        conditions = "".join(
            f"    {patch} {{ type {own if _CONSTRAINTS.fullmatch(own) else 'zeroGradient'}; }}\n"
            for patch, own in patches.items()
        )
        after = f";\n\nboundaryField\n{{\n{conditions}}}\n"
        return cls(before.encode(), b"", after.encode("latin-1"), kind, np.dtype("<f8") if binary else None)


def _order(width: int) -> list[int]:
    return _FROM_VTK.get(width, list(range(width)))
