import numpy as np
import pandas as pd
import xarray as xr

import dynamend as dm
from dynamend.report.flow_map import write_report
from dynamend.workflows.demo import demo


def test_the_report_gives_the_known_exponent_in_days_and_shows_names_as_text(tmp_path):
    days = np.arange(120)
    name = "<b>level</b> $x$"
    table = pd.DataFrame({"time": pd.date_range("2020", periods=120), name: 2 + np.exp(-0.025 * days)})
    write_report(dm.fit_flow_map(table, method="basis"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "-0.025" in page
    assert "Lyapunov exponent, per day" in page
    assert "&lt;b&gt;level" in page
    assert "<b>level" not in page
    assert page.count("<img") == 4


def test_a_model_without_skill_is_reported_as_such(tmp_path):
    noise = np.random.default_rng(0).normal(size=(60, 5, 4))
    record = xr.Dataset({"u": (("time", "y", "x"), noise)}, {"time": np.arange(60)})
    flow = dm.fit_flow_map(record, method="pod")
    write_report(flow, tmp_path / "report.html")
    assert flow.horizon == 0
    assert "Do not trust" in (tmp_path / "report.html").read_text()


def test_the_oscillator_demo_mends_its_prior(tmp_path):
    demo("oscillator", tmp_path)
    forecast, truth = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("forecast", "truth"))
    assert (forecast.displacement - truth.displacement)[400:].std() < 0.05 * truth.displacement.std()
    assert "Attractor" in (tmp_path / "report.html").read_text()
    assert "def spring" in (tmp_path / "prior.py").read_text()
