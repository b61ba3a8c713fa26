import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm
from typer.testing import CliRunner

import dynamend as dm
from dynamend.cli.main import app
from dynamend.evaluation import metrics


def table(**columns):
    count = len(next(iter(columns.values())))
    return pd.DataFrame({"time": pd.date_range("2020-01-01", periods=count), **columns})


def as_dataset(frame):
    return frame.set_index([name for name in ("time", "sample") if name in frame]).to_xarray()


def gaussian(mean, std, percents=(5, 50, 95)):
    return table(h=mean, **{f"h_q{p:02d}": norm.ppf(p / 100, mean, std) for p in percents})


either_layout = pytest.mark.parametrize("layout", [pd.DataFrame, as_dataset])


@either_layout
def test_crps_of_three_quantiles_is_the_gaussian_closed_form(layout):
    z = np.array([-2.5, -0.3, 0, 1.2])
    found = dm.score(layout(gaussian(np.full(4, 7.0), 2)), table(h=7 + 2 * z), above=9).estimate
    exact = 2 * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    assert list(found) == ["h"]
    assert found["h"]["crps"] == pytest.approx(exact.mean(), rel=1e-3)
    assert found["h"]["brier_above_9"] == pytest.approx(np.mean((norm.sf(1) - (z > 1)) ** 2))


@either_layout
def test_quantile_loss_beside_a_single_value(layout):
    estimate = table(h=[2.0, 2], **{"h_q02.5": [0.0, 0], "h_q90": [4.0, 4]})
    scores = dm.score(layout(estimate), table(h=[1.0, 6]), baseline=layout(table(h=[2.0, 2])))
    assert scores.estimate["h"]["quantile_loss"] == pytest.approx((0.025 + 0.15 + 0.3 + 1.8) / 4)
    assert scores.baseline["h"]["quantile_loss"] == pytest.approx((0.975 + 0.1 + 0.1 + 3.6) / 4)
    assert scores.baseline["h"]["crps"] == 2.5


@either_layout
def test_events_from_probabilities_and_from_a_single_value(layout):
    estimate = table(h=[0.0] * 5, **{"h_above_-1.5": [0.9, 0.2, 0.5, 0.1, 0.0]})
    scores = dm.score(layout(estimate), table(h=[0, 3, -2, -1.5, -4]), baseline=table(h=[0.0, 0, 0, 0, -9]))
    keys = [f"{key}_above_-1.5" for key in ("events", *(m.__name__ for m in metrics.OF_EVENTS))]
    assert [scores.estimate["h"][key] for key in keys] == pytest.approx([2, 0.91 / 5, 1 / 2, 1 / 3, 1 / 2])
    assert [scores.baseline["h"][key] for key in keys] == pytest.approx([2, 2 / 5, 1, 2 / 3, 1 / 2])


def test_a_baseline_in_other_units_has_its_threshold_converted():
    metres = as_dataset(table(h=[1.0, 3], h_q90=[2.0, 5], h_above_2=[0.1, 0.7]))
    centimetres = (100 * metres[["h", "h_q90"]]).assign(h_above_200=metres.h_above_2)
    metres.h.attrs["units"], centimetres.h.attrs["units"] = "m", "cm"
    scores = dm.score(metres, table(h=[1.5, 2.5]), baseline=centimetres)
    assert scores.estimate["h"]["brier_above_2"] == pytest.approx(0.05)
    assert scores.baseline["h"] == pytest.approx(scores.estimate["h"])


@either_layout
def test_samples_are_an_ensemble_around_their_stated_mean(layout):
    draws = [table(h=h, h_mean=[1.5, 5.0], sample=k) for k, h in enumerate(([0.0, 4], [2.0, 8]))]
    estimate = pd.concat([draws[0], draws[1][::-1]], ignore_index=True)
    found = dm.score(layout(estimate), table(h=[1.0, 3]), above={"h": 1.5}).estimate
    assert list(found) == ["h"]
    assert found["h"]["bias"] == pytest.approx(1.25)
    assert found["h"]["crps"] == pytest.approx(((1 - 0.5) + (3 - 1)) / 2)
    assert found["h"]["brier_above_1.5"] == pytest.approx(0.25 / 2)


def test_sampled_states_named_like_axes_are_no_positions():
    truth = pd.DataFrame({"time": [0.0, 1, 2], "x": [1.0, 2, 4], "y": [0.0, 3, 1]})
    means = truth.assign(x_mean=truth.x, y_mean=truth.y)
    draws = pd.concat([means.assign(x=truth.x + shift, sample=k) for k, shift in enumerate((-1, 1))])
    found = dm.score(draws, truth).estimate
    assert {name: scores["crps"] for name, scores in found.items()} == {"x": 0.5, "y": 0}


@either_layout
def test_companions_are_no_variables_unless_asked_for(layout):
    output = layout(gaussian(np.arange(4.0), 1).assign(h_above_2=0.5, wind=3.0, wind_std=[1.0, 2, 3, 4]))
    assert list(dm.score(output, output, variables=["h_q95"]).estimate) == ["h_q95"]
    assert not any(name.startswith("h_") for name in dm.score(output, output).estimate)
    assert "wind_std" in dm.score(output, output).estimate


def test_hourly_quantiles_are_not_scored_against_daily_means():
    hourly = gaussian(np.arange(72.0), 1).assign(time=pd.date_range("2020-01-01", periods=72, freq="h"))
    scores = dm.score(hourly, table(h=[12.0, 36]), reading=dm.Reading(statistics={"obs:h": "mean"}))
    assert "crps" not in scores.estimate["h"]
    assert "the truth spans several" in repr(scores)


def test_nse_and_kge_of_planted_errors():
    truth = np.array([1.0, 2, 3, 6])
    assert metrics.nse(truth + 1, truth) == pytest.approx(1 - 4 / 14)
    assert metrics.nse(np.full(4, 3.0), truth) == 0
    assert metrics.kge(truth + 1, truth) == pytest.approx(2 / 3)
    assert metrics.kge(2 * truth, truth) == pytest.approx(1 - 2**0.5)
    assert metrics.kge(6 - truth, truth) == pytest.approx(-1)
    assert np.isnan(metrics.kge(truth, truth - 3))
    assert np.isnan(metrics.nse(truth[:3], np.full(3, 0.1)))


@pytest.fixture
def rivers():
    wave = np.sin(np.arange(400) / 9)
    return pd.concat(
        [table(flow=size * (2 + wave), station=name) for name, size in (("007", 1), ("big", 100))]
    )


def test_by_station_shows_what_pooling_hides(rivers):
    flat = rivers.assign(flow=rivers.groupby("station").flow.transform("mean"))
    scores = dm.score(flat, rivers, baseline=rivers, by="station")
    assert scores.estimate["flow"]["nse"] > 0.75
    assert scores.estimate["flow"]["median_nse"] == pytest.approx(0, abs=1e-9)
    assert scores.to_frame("station").nse["flow", "007"].tolist() == pytest.approx([0, 1], abs=1e-9)


def test_by_season_finds_a_summer_bias(rivers):
    wet = rivers.assign(flow=rivers.flow + rivers.time.dt.month.isin([6, 7, 8]))
    seasons = dm.score(wet, rivers, by="season").by["season"]
    found = {season: scores.estimate["flow"]["bias"] for season, scores in seasons.items()}
    assert found == pytest.approx({"DJF": 0, "MAM": 0, "JJA": 1, "SON": 0})


def test_size_comes_from_the_estimate_so_a_calibrated_one_stays_unbiased():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=4000)
    top = dm.score(table(h=signal), table(h=signal + rng.normal(size=4000)), by="size").by["size"]["90-99%"]
    assert top.estimate["h"]["count"] == 360
    assert abs(top.estimate["h"]["bias"]) < 0.15  # classes of the truth would give -1.2


def test_size_is_ranked_at_each_station(rivers):
    top = dm.score(rivers, rivers, by="size").by["size"]["top 1%"]
    assert np.bincount(top.comparisons["flow"].points.place).tolist() == [4, 4]


def test_an_archive_is_scored_by_lead_with_its_distribution():
    issues, truth = pd.date_range("2020-01-01", periods=5), table(h=np.zeros(9))
    leads = xr.DataArray([24.0, 48], dims="lead", attrs={"units": "hours"})
    members = (
        xr.DataArray([-1.0, 1], dims="member") * leads / 24 * xr.DataArray(np.ones(5), dims="issue_time")
    )
    archive = xr.Dataset({"h": members}, {"issue_time": issues, "lead": leads})
    assert dm.score_by_lead(archive, truth).table.crps.tolist() == [0.5, 1]
    scores = dm.score(archive, truth, above=1.5, by="lead")
    assert scores.estimate["h"]["crps"] == 0.75
    assert scores.to_frame("lead")["brier_above_1.5"].tolist() == [0, 0.25]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "river"}, "station, season"),
        ({"by": "season"}, "not dates"),
        ({"by": "lead"}, "no issue times"),
        ({"above": {"snow": 1}}, "there is no snow"),
    ],
)
def test_mistakes_are_named(options, message):
    series = pd.DataFrame({"time": [0.0, 1], "h": [1.0, 2]})
    with pytest.raises(dm.InputError, match=message):
        dm.score(series, series, **options)


def test_command_breaks_down_events(rivers, tmp_path):
    rivers.to_csv(path := tmp_path / "flow.csv", index=False)
    words = ["score", str(path), str(path), "--above", "flow=250", "--by", "station,size"]
    done = CliRunner().invoke(app, [*words, "--json", "--report", str(tmp_path / "page.html")])
    big = json.loads(done.stdout)["by"]["station"]["big"]["estimate"]["flow"]
    assert (big["events_above_250"], big["hit_rate_above_250"]) == ((rivers.flow > 250).sum(), 1)
    assert "By station" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "flow by size" in CliRunner().invoke(app, words).stdout
