import meshes
import numpy as np
import pytest
import pyvista

from dynamend.core.budgets import GAUSS, LEAST_SQUARES, cell_sizes, has_divergence, has_sizes, slopes
from dynamend.io.read.files import open_data
from dynamend.io.read.problem import gather_fields
from dynamend.predictive import conservation


def sites_of(mesh, on_nodes, folder):
    arrays, count = (mesh.point_data, mesh.n_points) if on_nodes else (mesh.cell_data, mesh.n_cells)
    arrays["h"] = np.zeros(count)
    mesh.save(folder / "mesh.vtu")
    return gather_fields(folder / "mesh.vtu")["h"].sites


def box(kind):
    """Of volume 6 (or area 6), sheared so that it is no grid."""
    lines = [np.linspace(0, 1, 5) ** 1.5, np.linspace(0, 2, 5), np.linspace(0, 3, 5)]
    mesh = pyvista.RectilinearGrid(*lines).cast_to_structured_grid().cast_to_unstructured_grid()
    if kind == "polyhedra":
        rings = [[[4, *face.point_ids] for face in cell.faces] for cell in mesh.cell]
        cells = np.concatenate([[31, 6, *np.ravel(each)] for each in rings])
        mesh = pyvista.UnstructuredGrid(cells, [pyvista.CellType.POLYHEDRON] * len(rings), mesh.points)
    elif kind == "tetrahedra":
        mesh = mesh.triangulate()
    elif kind == "triangles":
        points, corners = meshes.triangles(6)
        mesh = pyvista.UnstructuredGrid({5: corners}, np.c_[points * [2, 3], 0 * points[:, 0]])
    mesh.points = mesh.points @ np.array([[1, 0.2, 0], [0, 1, 0], [0.1, 0, 1]])
    return mesh


@pytest.mark.parametrize("on_nodes", [False, True])
@pytest.mark.parametrize("kind", ["hexahedra", "polyhedra", "tetrahedra", "triangles"])
def test_sizes_add_up_and_a_linear_flow_has_its_divergence(kind, on_nodes, tmp_path):
    sites = sites_of(box(kind), on_nodes, tmp_path)
    assert cell_sizes(sites).sum() == pytest.approx(6)
    gradient = np.random.default_rng(0).normal(size=(len(sites.axes),) * 2)
    flow = gradient @ sites.positions.T + 1
    skewed = kind in ("tetrahedra", "triangles") and not on_nodes
    for stencil in [LEAST_SQUARES, *[GAUSS] * (not skewed)]:
        found = sum(term @ part for term, part in zip(slopes(sites, len(flow), stencil), flow, strict=True))
        assert len(found) > 5
        assert found == pytest.approx(np.trace(gradient), abs=1e-4)


def test_graded_voxels_keep_their_own_sizes_in_the_order_of_the_grid(tmp_path):
    mesh = pyvista.RectilinearGrid([0.0, 1, 3], [0.0, 1, 5], [0.0, 2]).cast_to_unstructured_grid()
    assert cell_sizes(sites_of(mesh, False, tmp_path)).tolist() == pytest.approx([2, 8, 4, 16])


def test_a_mesh_on_the_sphere():
    points, corners = meshes.triangles()
    data = meshes.ugrid(10 * points + [175, 50], corners, ("lon", "lat"))
    fields = gather_fields(data.assign(a=("nFaces", corners[:, 0] * 1.0), b=("nNodes", points[:, 0])))
    area = 6371**2 * np.radians(10) * np.diff(np.sin(np.radians([50, 60])))[0]
    for name, stencil in (("a", LEAST_SQUARES), ("b", GAUSS)):
        sites = fields[name].sites
        assert cell_sizes(sites).sum() == pytest.approx(area, rel=1e-3)
        northward = slopes(sites, 2, stencil)[1] @ np.ones(len(sites))
        assert northward == pytest.approx(
            -np.tan(np.radians(sites.positions[~sites.mesh.open, 1])) / 6371, rel=0.02
        )


def test_mike_and_fvcom_meshes_have_sizes(tmp_path):
    import mikeio
    import xarray as xr

    nodes = np.array([[0, 0, -1], [2, 0, -1], [2, 3, -1], [0, 3, -1], [4, 1, -1]], float)
    geometry = mikeio.spatial.GeometryFM2D(nodes, [[0, 1, 2, 3], [1, 4, 2]], projection="NON-UTM")
    mikeio.DataArray(np.ones((1, 2)), time="2020-01-01", geometry=geometry, item=mikeio.ItemInfo("h")).to_dfs(
        tmp_path / "a.dfsu"
    )
    assert cell_sizes(gather_fields(tmp_path / "a.dfsu")["h"].sites).tolist() == pytest.approx([6, 3])
    points, corners = meshes.triangles(4)
    own = {"x": ("node", points[:, 0]), "y": ("node", points[:, 1]), "nv": (("three", "nele"), corners.T + 1)}
    fvcom = xr.Dataset(own | {"zeta": (("time", "node"), np.ones((2, 16)))}, {"time": [0.0, 1]})
    assert cell_sizes(gather_fields(fvcom)["zeta"].sites).sum() == pytest.approx(1)


def test_cells_are_forgotten_when_sites_are_reordered_and_unknown_for_bare_points(tmp_path):
    assert has_divergence(sites_of(box("triangles"), False, tmp_path), 2)
    assert not has_sizes(
        gather_fields(open_data(tmp_path / "mesh.vtu").isel(cell=slice(None, None, -1)))["h"].sites
    )
    cloud = pyvista.PolyData(box("triangles").points).cast_to_unstructured_grid()
    assert not has_sizes(sites_of(cloud, True, tmp_path))


def test_iterating_gives_the_projection_that_factoring_does(tmp_path, monkeypatch):
    sites, rng = sites_of(box("tetrahedra"), False, tmp_path), np.random.default_rng(0)
    law = conservation.Divergence(("u", "v", "w"), GAUSS, rng.uniform(0.1, 1, (3, len(sites))))
    values = rng.normal(size=(3, 2, len(sites)))
    factored = law.projection(sites)(0 * values, values, values)
    monkeypatch.setattr(conservation, "_MOST_FACTORED", 0)
    assert np.abs(factored - values).max() > 0.5
    assert law.projection(sites)(0 * values, values, values) == pytest.approx(factored, abs=1e-5)
