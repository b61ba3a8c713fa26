"""Files of every release open, and give the output that they gave then."""

import importlib
import json
import pkgutil
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from store import released

import dynamend as dm
from dynamend.store import schema

HERE = Path(__file__).parent
FOLDER = HERE / "format-1"
OUTPUTS = np.load(FOLDER / "outputs.npz")


def opened_and_saved_again(name, tmp_path, **options):
    model = dm.load(FOLDER / f"{name}.dyn", **options)
    model.save(tmp_path / "again.dyn")
    assert json.loads(zipfile.Path(tmp_path / "again.dyn", "model.json").read_text())["version"] == 2
    return dm.load(tmp_path / "again.dyn", **options)


@pytest.mark.parametrize("name", released.CORRECTIONS)
def test_a_corrector_gives_the_same(name, tmp_path):
    corrector = opened_and_saved_again(name, tmp_path)
    np.testing.assert_allclose(released.corrected(name, corrector), OUTPUTS[name], rtol=1e-5, atol=1e-5)
    assert "observations" in str(corrector)


def test_a_state_carries_on(tmp_path):
    state = shutil.copy(FOLDER / "updated.state", tmp_path)
    found = released.carried_on(opened_and_saved_again("updated", tmp_path), state)
    np.testing.assert_allclose(found, OUTPUTS["state"], atol=1e-5)


@pytest.mark.parametrize("name", released.FLOW_MAPS)
def test_a_flow_map_gives_the_same(name, tmp_path):
    flow = opened_and_saved_again(f"flow-{name}", tmp_path, prior=released.FLOW_MAPS[name].get("prior"))
    np.testing.assert_allclose(released.forecast(name, flow), OUTPUTS[f"flow-{name}"], rtol=1e-5, atol=1e-6)


def test_tags_and_their_fields_are_those_of_the_format():
    """Renaming a stored field changes the format. That takes a new version and a migration, not an edit here."""
    for module in pkgutil.walk_packages(dm.__path__, "dynamend."):
        if "@storable" in Path(module.module_finder.find_spec(module.name).origin).read_text():
            importlib.import_module(module.name)
    found = {tag: schema.stored_fields(record) for tag, record in schema.RECORDS.items()}
    assert found == json.loads((HERE / "format-2.json").read_text())
