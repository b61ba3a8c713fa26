import json

import numpy as np
import pytest
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.workflows import studies
from dynamend.workflows.studies import Cell, measure, spoilt


def test_noise_outliers_and_sparsity_have_the_sizes_asked_for():
    clean = dm.generate("heat").observations
    values = clean.temperature

    def added(**spoil):
        return spoilt(clean, "temperature", Cell("heat", "", 0, **spoil)).temperature - values

    assert added(additive=0.05).std() == pytest.approx(0.05 * values.std(), rel=0.05)
    assert (added(multiplicative=0.2) / values).std() == pytest.approx(0.2, rel=0.05)
    assert np.mean(added(outliers=True).abs() > 5 * values.std(ddof=0)) == pytest.approx(0.02, abs=1e-3)
    assert spoilt(clean, "temperature", Cell("heat", "", 0, sensors=5)).x.nunique() == 5


def test_heat_with_outliers_has_a_tenth_of_the_papers_error_and_lists_them():
    local, future = measure(Cell("heat", "", 0, outliers=True))["rows"]
    assert local["listed"] == local["planted"] == 83
    assert local["auto"] ** 2 < 3e-6
    assert future["auto"] ** 2 < 2e-4


def test_the_oscillator_study_is_exact_and_resumes(tmp_path, monkeypatch):
    words = ["reproduce", "oscillator", "--quick", "-o", str(tmp_path)]
    (row,) = json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout)[
        "oscillator"
    ]
    assert row["auto"] < 1e-6 * row["raw"]
    assert "Only the displacement" in (tmp_path / "oscillator-quick.html").read_text(encoding="utf-8")
    monkeypatch.delattr(studies, "measure")
    assert f"{row['raw']:.4g}" in CliRunner().invoke(app, words, catch_exceptions=False).stdout
