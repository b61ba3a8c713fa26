"""Small meshes and OpenFOAM cases, written from scratch."""

import numpy as np
import xarray as xr
from scipy.spatial import Delaunay


def triangles(count=12, seed=0):
    """The unit square, with its inner nodes shaken: points (node, 2) and corners (cell, 3)."""
    line = np.linspace(0, 1, count)
    points = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    inner = ((points > 0) & (points < 1)).all(axis=1)
    points[inner] += np.random.default_rng(seed).uniform(-0.3, 0.3, (inner.sum(), 2)) / count
    return points, Delaunay(points).simplices


def ugrid(points, corners, names=("x", "y")):
    standard = {"lon": "longitude", "lat": "latitude"}
    nodes = {
        f"node_{name}": (
            "nNodes",
            along,
            {"standard_name": standard.get(name, f"projection_{name}_coordinate")},
        )
        for name, along in zip(names, points.T, strict=True)
    }
    topology = {
        "cf_role": "mesh_topology",
        "node_coordinates": " ".join(nodes),
        "face_node_connectivity": "corners",
    }
    faces = (("nFaces", "corner"), corners + 1, {"cf_role": "face_node_connectivity", "start_index": 1})
    return xr.Dataset({"mesh": ((), 0, topology), "corners": faces}, nodes)


class Case:
    """A box of n by n by 1 cells, graded in y, with a lid, three walls, and U and p at the times 0, 1 and 2."""

    def __init__(self, folder, n=10, binary=False):
        self.folder, self.n, self.binary = folder, n, binary
        self.lines = np.linspace(0, 1, n + 1), np.linspace(0, 1, n + 1) ** 1.3
        self.y, self.x = (
            a.ravel() for a in np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in self.lines[::-1]), indexing="ij")
        )
        self.write("system/controlDict", "dictionary", b"startTime 0; endTime 2; deltaT 1; writeInterval 1;")
        self._mesh()
        lid = "lid { type fixedValue; value uniform (1 0 0); } walls { type noSlip; }"
        for time in range(3):
            self.field(f"{time}/U", self.velocity(time), "0 1 -1", lid)
            self.field(
                f"{time}/p", time * self.x[:, None] / 3, "0 2 -2", '"(lid|walls)" { type zeroGradient; }'
            )
            self.write(f"{time}/phi", "surfaceScalarField", b"")
            self.write(
                f"{time}/uniform/time", "dictionary", f'value {time};\nname "{time}";\nindex {time};'.encode()
            )

    def velocity(self, time):
        bump = np.sin(np.pi * self.x)
        return (1 + time / 7) * np.c_[
            bump * self.y**3, np.sin(2 * np.pi * self.x) * self.y * (1 - self.y), 0 * bump
        ]

    def write(self, name, kind, body, form="ascii"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        head = f"FoamFile\n{{\n version 2.0;\n format {form};\n class {kind};\n object {path.name};\n}}\n"
        path.write_bytes(head.encode() + body + b"\n")

    def field(self, name, values, powers, patches):
        kind = {1: "scalar", 3: "vector", 6: "symmTensor"}[values.shape[1]]
        rows = (" ".join(map(repr, row)) for row in values.tolist())
        text = " ".join(row if kind == "scalar" else f"({row})" for row in rows)
        body = (
            f"dimensions [{powers} 0 0 0 0];\n// internalField uniform 0;\n"
            f"internalField nonuniform List<{kind}> {len(values)}(".encode()
            + (values.tobytes() if self.binary else text.encode())
            + f");\nboundaryField {{ {patches} sides {{ type empty; }} }}".encode()
        )
        self.write(name, f"vol{kind[0].upper()}{kind[1:]}Field", body, "binary" if self.binary else "ascii")

    def _mesh(self):
        n, cells = self.n, [(i, j) for j in range(self.n) for i in range(self.n)]
        points = [(x, y, z) for z in (0, 0.1) for y in self.lines[1] for x in self.lines[0]]
        layer, groups = (n + 1) ** 2, {"inner": [], "lid": [], "walls": [], "sides": []}
        for cell, (i, j) in enumerate(cells):
            ring = [(j + b) * (n + 1) + i + a for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
            south, east, north, west = (
                [a, b, b + layer, a + layer] for a, b in zip(ring, np.roll(ring, -1), strict=True)
            )
            groups["inner" if i < n - 1 else "walls"].append((east, cell, cell + 1))
            groups["inner" if j < n - 1 else "lid"].append((north, cell, cell + n))
            groups["walls"] += [(face, cell, 0) for face, outer in ((south, j == 0), (west, i == 0)) if outer]
            groups["sides"] += [(ring[::-1], cell, 0), ([node + layer for node in ring], cell, 0)]
        faces = [face for group in groups.values() for face in group]
        starts = np.cumsum([len(group) for group in groups.values()])
        lists = {
            ("points", "vectorField"): ["({} {} {})".format(*point) for point in points],
            ("faces", "faceList"): ["4({} {} {} {})".format(*face[0]) for face in faces],
            ("owner", "labelList"): [str(face[1]) for face in faces],
            ("neighbour", "labelList"): [str(face[2]) for face in groups["inner"]],
            ("boundary", "polyBoundaryMesh"): [
                f"{name} {{ type {kind}; nFaces {len(groups[name])}; startFace {start}; }}"
                for name, kind, start in zip(
                    list(groups)[1:], ("wall", "wall", "empty"), starts, strict=False
                )
            ],
        }
        for (name, kind), items in lists.items():
            self.write(f"constant/polyMesh/{name}", kind, f"{len(items)}({' '.join(items)})".encode())
