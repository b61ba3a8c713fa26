"""UGRID meshes: positions for the values on nodes, edges and faces, and the cells round them."""

import numpy as np
import xarray as xr

from dynamend.io.geometry import Polygons, note_geometry


def with_mesh_positions(data: xr.Dataset) -> xr.Dataset:
    """Mark each mesh's coordinates as axes, and work out centres where the file has only nodes."""
    meshes = [
        variable.attrs
        for variable in data.variables.values()
        if variable.attrs.get("cf_role") == "mesh_topology"
    ]
    if not meshes:
        return _with_fvcom_cells(data)
    data = data.copy()
    for mesh in meshes:
        nodes = [name for name in str(mesh.get("node_coordinates", "")).split() if name in data.variables][:2]
        positions = {}
        for place in ("node", "edge", "face"):
            names = [
                name for name in str(mesh.get(f"{place}_coordinates", "")).split() if name in data.variables
            ]
            corners = data.variables.get(mesh.get(f"{place}_node_connectivity"))
            if not names and corners is not None:
                dim = mesh.get(f"{place}_dimension", corners.dims[0])
                names = [
                    name.replace("node", place) if "node" in name else f"{name}_{place}" for name in nodes
                ]
                for name, node in zip(names, nodes, strict=True):
                    data.coords[name] = _centres(data.variables[node], corners.transpose(dim, ...))
            for name, axis in zip(names, "XY", strict=False):
                data.variables[name].attrs.setdefault("axis", axis)
            positions[place] = names
        if len(nodes) == 2 and (faces := data.variables.get(mesh.get("face_node_connectivity"))) is not None:
            faces = faces.transpose(mesh.get("face_dimension", faces.dims[0]), ...)
            _note_cells(data, nodes, positions["face"], faces, int(faces.attrs.get("start_index", 0)))
    return data


def _with_fvcom_cells(data: xr.Dataset) -> xr.Dataset:
    if "nv" not in data.variables or "nele" not in data["nv"].dims:
        return data
    data = data.copy()
    for nodes in (["x", "y"], ["lon", "lat"]):
        if set(nodes) <= data.variables.keys():
            centres = [name + "c" for name in nodes if name + "c" in data.variables]
            _note_cells(data, nodes, centres, data.variables["nv"].transpose("nele", ...), 1)
    return data


def _note_cells(
    data: xr.Dataset, nodes: list[str], centres: list[str], faces: xr.Variable, first: int
) -> None:
    polygons = Polygons(data.variables[nodes[0]], data.variables[nodes[1]], faces, first)
    for name in (nodes[0], *centres[:1]):
        note_geometry(data, name, polygons, on_nodes=name == nodes[0])


def _centres(node: xr.Variable, corners: xr.Variable) -> xr.Variable:
    index = corners.values - int(corners.attrs.get("start_index", 0))
    used = index >= 0  # faces with fewer corners are padded with a fill value
    around = node.values.astype(float)[np.where(used, index, 0).astype(int)]
    if node.attrs.get("standard_name") == "longitude" or "east" in str(node.attrs.get("units")):
        around = around[:, :1] + (around - around[:, :1] + 180) % 360 - 180
    attrs = {key: node.attrs[key] for key in ("standard_name", "units") if key in node.attrs}
    return xr.Variable(corners.dims[:1], around.mean(axis=1, where=used), attrs)
