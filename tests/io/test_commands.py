import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from dynamend import InputError
from dynamend.cli.main import app
from dynamend.correction.corrector import Corrector


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A series in metres, and a gauge in centimetres that reads 0.5 m higher."""
    monkeypatch.chdir(tmp_path)
    level = np.sin(np.arange(120) / 3)
    table = pd.DataFrame({"time": pd.date_range("2020", periods=120, freq="h"), "level": level})
    table.to_csv("model.csv", index=False)
    table.assign(level=100 * level + 50)[:100].to_csv("gauge.csv", index=False, sep=";", decimal=",")
    return tmp_path


FIT = "correct model.csv gauge.csv --units sim:level=m --units obs:level=cm --method regression"


def test_correct_then_apply_and_info():
    summary = json.loads(run(f"{FIT} -o out.csv --save model.dyn --json"))
    raw, out = pd.read_csv("model.csv"), pd.read_csv("out.csv")
    assert summary["variables"]["level"]["observations"] == 100
    assert list(out) == ["time", "level", "level_std", "level_lower", "level_upper"]
    np.testing.assert_allclose(out.level, raw.level + 0.5, atol=0.02)
    raw[["time"]][:-4:-1].to_csv("points.csv", index=False)
    run("apply model.dyn model.csv --at points.csv -o at.csv")
    np.testing.assert_allclose(pd.read_csv("at.csv").level, raw.level[:-4:-1] + 0.5, atol=0.02)
    assert json.loads(run("info model.dyn --json"))["variables"] == summary["variables"]
    assert json.loads(run("info gauge.csv --json"))["times"]["step"] == "1 h"


def test_a_late_failure_leaves_no_output(folder, monkeypatch):
    def fail(self, path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Corrector, "save", fail)
    with pytest.raises(InputError, match="No space left"):
        run(f"{FIT} -o out.csv --save model.dyn")
    assert sorted(path.name for path in folder.iterdir()) == ["gauge.csv", "model.csv"]


@pytest.mark.parametrize(
    "files",
    ["run_1.csv run_2.csv", "run_a.csv run_b.csv", "a.csv b.csv gauge.csv", "a.csv b.csv --var level=seen"],
)
def test_an_expanded_pattern_does_not_become_observations(files):
    for name in ("run_1", "run_2", "run_a", "run_b", "a", "b"):
        pd.read_csv("model.csv").assign(seen=1.0).to_csv(f"{name}.csv", index=False)
    with pytest.raises(InputError, match="quote it"):
        run(f"correct {files} -o out.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o gauge.csv", "also an input"),
        ("-o o.csv --units m", "NAME=UNIT"),
        ("-o o.csv --period tide", "span of time"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        run(f"correct model.csv gauge.csv {options}")
