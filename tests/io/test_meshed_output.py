import gzip
import shutil

import meshes
import numpy as np
import pandas as pd
import pytest
import pyvista

import dynamend as dm
from dynamend.core.budgets import GAUSS, divergence
from dynamend.core.walls import LID, NO_SLIP, find_walls
from dynamend.errors import InputError
from dynamend.io.formats.openfoam_fields import FieldFile
from dynamend.io.read.problem import gather_fields


def corrected(data, *names):
    """As a correction that adds 1 would leave it."""
    columns = {"": 1, "_lower": 0, "_upper": 2, "_q05": 0.25}
    for name in names:
        added = {name + suffix: data[name] + shift for suffix, shift in columns.items()}
        data = data.assign(
            added | {f"{name}_std": 0 * data[name] + 0.5, f"{name}_above_0.5": 0 * data[name] + 0.75}
        )
    return data


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_series_keeps_its_cells_and_vectors(tmp_path):
    case = meshes.Case(tmp_path / "case")
    result = corrected(dm.open_data(case.folder), "U_x", "U_y")
    for data in (
        result,
        corrected(dm.open_data(case.folder).chunk(time=1), "U_x", "U_y"),
    ):  # which replaces it
        dm.save_data(data, tmp_path / "out.pvd")
    reader = pyvista.get_reader(tmp_path / "out.pvd")
    reader.set_active_time_value(2)
    mesh = reader.read()[0]
    assert (reader.time_values, mesh.n_cells, mesh.volume) == ([0, 1, 2], 100, pytest.approx(0.1))
    assert mesh.cell_data["U"] == pytest.approx(case.velocity(2) + np.array([1, 1, 0]), abs=1e-6)
    assert mesh.cell_data["U_std"][0].tolist() == [0.5, 0.5, 0]
    back = dm.open_data(tmp_path / "out.pvd")
    assert all(np.array_equal(back[name], result[name]) for name in result.data_vars)
    (tmp_path / "out_frames" / "notes.txt").touch()
    with pytest.raises(InputError, match="holds an input or other files"):
        dm.save_data(result, tmp_path / "out.pvd")


@pytest.mark.parametrize("kind", ["grid", "turned grid", "table", "UGRID"])
def test_values_stay_with_their_positions(kind, grid, tmp_path):
    data = grid.isel(time=0, lat=slice(None, None, -1))
    if kind == "turned grid":
        data = data.rename(lon="i", lat="j")
        data = data.assign_coords(lon=data.i + data.j / 8, lat=data.j - data.i / 8).drop_vars(["i", "j"])
    data = data.assign(u10=data.lon + 0 * data.level, v10=data.lat + 0 * data.level)
    if kind == "table":
        data = data.to_dataframe().reset_index()[1:]
    if kind == "UGRID":
        points, corners = meshes.triangles(4)
        centres = points[corners].mean(axis=1)
        data = meshes.ugrid(points, corners).assign(
            u10=("nFaces", centres[:, 0]), v10=("nFaces", centres[:, 1])
        )
    dm.save_data(data, tmp_path / "out.vtu")
    mesh = pyvista.read(tmp_path / "out.vtu")
    assert mesh.n_cells == {"table": 11, "UGRID": 18}.get(kind, 6)
    assert mesh["velocity10"] == pytest.approx((mesh.cell_centers() if kind == "UGRID" else mesh).points)


def test_what_a_format_cannot_hold_is_refused(grid, tmp_path):
    for data, name, message in [
        (grid, "out.vtu", r"there are 5\. Write the series as out\.pvd"),
        (grid.expand_dims(sample=2), "out.pvd", "no axis for samples"),
        (grid.expand_dims(member=2), "out.pvd", "no axis for members"),
        (grid.isel(time=0), "out.vtp", "Write .vtu"),
        (pd.DataFrame({"time": [0, 1], "h": [1.0, 2]}), "out.pvd", "these have none"),
        (grid, "out.foam", "Give the case's folder"),
        (grid, "0.5", "a new time in an OpenFOAM case"),
    ]:
        with pytest.raises(InputError, match=message):
            dm.save_data(data, tmp_path / name)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("binary", [False, True])
def test_a_time_folder_changes_only_the_corrected_values(binary, tmp_path):
    case = meshes.Case(tmp_path, binary=binary)
    stress = np.arange(600.0).reshape(100, 6)
    case.field("2/R", stress, "0 2 -2", '".*" { type zeroGradient; }')
    (tmp_path / "2/R.gz").write_bytes(gzip.compress((tmp_path / "2/R").read_bytes()))
    (tmp_path / "2/R").unlink()
    before, result = files_in(tmp_path), corrected(dm.open_data(tmp_path), "U_x", "R_3")
    dm.save_data(result, tmp_path / "2.5")
    after = files_in(tmp_path)
    assert before.items() <= after.items()
    old, new = (FieldFile.read(tmp_path / time / "U") for time in ("2", "2.5"))
    assert (new.before, new.after) == (old.before, old.after)
    assert new.values()[:, 0] == pytest.approx(case.velocity(2)[:, 0] + 1, abs=1e-6)
    assert np.array_equal(new.values()[:, 1:], case.velocity(2)[:, 1:])
    assert (tmp_path / "2.5/p").read_bytes() == (tmp_path / "2/p").read_bytes()
    assert not (tmp_path / "2.5/phi").exists()
    assert b'value 2.5;\nname "2.5";\nindex 2;' in (tmp_path / "2.5/uniform/time").read_bytes()
    powers = [FieldFile.read(tmp_path / "2.5" / name).dimensions for name in ("U_x_q05", "U_x_above_0.5")]
    assert powers == ["[0 1 -1 0 0 0 0]", "[0 0 0 0 0 0 0]"]
    back = dm.open_data(tmp_path).sel(time=2.5)
    assert all(np.allclose(back[name], result[name][-1]) for name in result.data_vars)
    for taken in ("2", "2.5"):
        with pytest.raises(InputError, match="never overwritten"):
            dm.save_data(result, tmp_path / taken)


def test_a_patch_keeps_the_value_that_it_took_from_the_internal_field(tmp_path):
    case = meshes.Case(tmp_path, n=3)
    body = b"dimensions [0 0 0 1 0 0 0]; internalField uniform 300; boundaryField { lid { value $internalField; } }"
    case.write("0/T", "volScalarField", body)
    file = FieldFile.read(tmp_path / "0/T")
    file.write(tmp_path / "T", file.values() + np.arange(9.0)[:, None])
    assert b"lid { value uniform 300; }" in (tmp_path / "T").read_bytes()
    assert FieldFile.read(tmp_path / "T").values()[:, 0].tolist() == list(range(300, 309))


def test_another_mesh_and_a_decomposed_case_are_refused(tmp_path):
    case, other = meshes.Case(tmp_path / "a", n=4), meshes.Case(tmp_path / "b", n=3)
    with pytest.raises(InputError, match="has 9 cells, but the simulation has 16"):
        dm.save_data(dm.open_data(case.folder), other.folder / "5")
    for part in ("constant", "1", "2"):
        shutil.copytree(case.folder / part, case.folder / "processor0" / part)
    shutil.rmtree(case.folder / "2")
    with pytest.raises(InputError, match="reconstructPar"):
        dm.save_data(dm.open_data(case.folder), case.folder / "5")


def test_a_case_is_corrected_into_a_new_case_with_its_walls_and_no_divergence(tmp_path):
    case = meshes.Case(tmp_path / "case")
    fields = gather_fields(case.folder)
    assert [[wall.kind for wall in find_walls(fields, name)] for name in ("U_x", "p")] == [[NO_SLIP, LID], []]
    probes = (1.3 * dm.open_data(case.folder)[["U_x", "U_y"]]).isel(cell=slice(0, None, 3)).to_dataframe()
    corrector = dm.fit_corrector(
        case.folder,
        probes.reset_index().drop(columns="cell"),
        method="bias",
        effort="quick",
        conserve="U_x,U_y",
    )
    corrector.write(tmp_path / "out.foam", case.folder, quantiles=5)
    result = gather_fields(tmp_path / "out.foam")
    assert files_in(tmp_path / "out.foam/constant") == files_in(case.folder / "constant")
    assert (tmp_path / "out.foam/1/U_q05").exists()
    change = [result[name].read(0, 3) - fields[name].read(0, 3) for name in ("U_x", "U_y")]
    total, terms = divergence(fields["U_x"].sites, change, GAUSS)
    assert not fields["U_x"].sites.mesh.open.any()
    assert total < 1e-5 < 0.05 < terms
    with pytest.raises(InputError, match="no axis for samples"):
        corrector.write(case.folder / "3", case.folder, samples=2)
