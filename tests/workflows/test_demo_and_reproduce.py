import json
from functools import partial

import pytest
import xarray as xr
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.workflows import reproduce
from dynamend.workflows.generate import write_files


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False).stdout


def test_heat_demo_beats_the_raw_model_and_writes_its_report(tmp_path):
    printed = run("demo", "heat", "-o", tmp_path)
    scores = dm.score(tmp_path / "corrected.nc", tmp_path / "local.nc", tmp_path / "simulation.nc")
    after, before = scores.estimate["temperature"]["rmse"], scores.baseline["temperature"]["rmse"]
    assert after < before / 5
    assert f"unobserved points: RMSE {after:.3g} (raw {before:.3g})" in printed
    assert "Correction of temperature" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_reproduce_resumes_from_the_fits_it_finds(tmp_path, monkeypatch):
    monkeypatch.setattr(reproduce, "PaperSettings", partial(reproduce.PaperSettings, lstm=(16,)))
    case, folder = dm.generate("heat"), tmp_path / "heat-quick"
    write_files({"auto-150.nc": (case.truth + 0.5).assign_attrs(seconds=7)}, folder)
    results = json.loads(run("reproduce", "heat", "--quick", "--json", "-o", tmp_path))["heat"]
    assert results["scores"]["auto"]["future"]["mse"] == pytest.approx(0.25)
    local = dm.score(xr.load_dataset(folder / "paper-150.nc"), case.local).estimate["temperature"]["mse"]
    assert results["scores"]["paper"]["local"]["mse"] == pytest.approx(local)
    assert local < results["scores"]["raw"]["local"]["mse"]
    assert "Figure 4c" in (tmp_path / "heat-quick.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("verb", ["demo", "reproduce"])
def test_an_unknown_system_lists_the_known_ones(verb, tmp_path):
    with pytest.raises(dm.InputError, match=r"Choose from: .*cylinder"):
        run(verb, "pipe", "-o", tmp_path)
