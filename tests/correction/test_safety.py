import numpy as np
import pandas as pd
import pytest
import xarray as xr
from planted import covered, measured, red_noise, rmse, stations, weather

import dynamend as dm

SIMULATION = weather().to_dataset()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_perfect_simulation_is_left_alone(seed):
    fitted = dm.fit_corrector(SIMULATION, measured(SIMULATION.h, noise=0.3, seed=seed))
    assert rmse(fitted.apply(SIMULATION).h, SIMULATION.h) < 0.01


def test_a_correction_that_fails_at_later_times_is_withdrawn():
    offset = SIMULATION.time.copy(data=np.where(np.arange(400) < 315, 1.0, -0.2))
    fitted = dm.fit_corrector(SIMULATION, measured(SIMULATION.h + offset, noise=0.05))
    xr.testing.assert_allclose(fitted.apply(SIMULATION).h, SIMULATION.h)
    assert covered(fitted.apply(SIMULATION), SIMULATION.h + offset) > 0.85
    assert "no correction" in fitted.evidence["h"].reason
    assert "worse" in fitted.evidence["h"].cautions[0]


def test_the_correction_fades_far_from_all_sensors_and_the_interval_opens():
    wide = weather(size=(60, 6), width=30).to_dataset()
    observed = measured(wide.h + 1, noise=0.05)
    corrected = dm.fit_corrector(wide, observed).apply(wide, observations=observed)
    near, far = ((corrected - wide.h).h.sel(lon=slice(*span)) for span in ((0.5, 2.5), (15, 30)))
    assert rmse(near, 1) < 0.05
    assert rmse(far, 0) < 1e-3
    assert corrected.h_std.sel(lon=slice(15, 30)).min() > 0.9


def test_a_record_storm_gets_the_edge_correction_a_wider_interval_and_a_warning(caplog):
    fitted = dm.fit_corrector(SIMULATION, measured(1.3 * SIMULATION.h, noise=0.05))
    calm, top = fitted.apply(SIMULATION), float(SIMULATION.h.max())
    assert "beyond" not in caplog.text
    results = []
    for height in (4 * top, 8 * top):
        storm = SIMULATION.copy(deep=True)
        storm.h[390:] = height
        results.append(fitted.apply(storm).isel(time=-1).assign(shift=lambda d, height=height: d.h - height))
    assert "beyond the training range" in caplog.text
    xr.testing.assert_allclose(results[0]["shift"], results[1]["shift"], atol=1e-5)
    assert float(results[0]["shift"].mean()) == pytest.approx(0.3 * top, rel=0.25)
    assert results[0].h_std.min() > 10 * calm.h_std.max()
    assert covered(results[0], 1.3 * 4 * top) == 1


def test_a_datum_offset_is_removed_and_not_taken_for_other_units():
    corrected = dm.fit_corrector(SIMULATION, measured(SIMULATION.h + 12.5, noise=0.05)).apply(SIMULATION)
    assert rmse(corrected.h, SIMULATION.h + 12.5) < 0.03


def test_one_stations_datum_stays_at_that_station():
    observed = measured(SIMULATION.h, noise=0.05)
    observed.loc[observed.station == "s3", "h"] += 2
    fitted = dm.fit_corrector(SIMULATION, observed)
    assert rmse(fitted.apply(SIMULATION, at=observed.drop(columns="h")).h, observed.h) < 0.06
    assert np.median(np.abs(fitted.apply(SIMULATION).h - SIMULATION.h)) < 0.02


def test_spikes_and_a_stuck_sensor_are_listed_and_do_not_spoil_the_fit():
    truth = 1.3 * SIMULATION.h + 10 + 0.1 * weather(seed=7)
    observed = measured(truth, noise=0.05)
    spikes = np.arange(100, 4800, 97)
    observed.loc[spikes, "h"] += 8
    observed.loc[np.arange(1201, 1441, 12), "h"] = 25
    fitted = dm.fit_corrector(SIMULATION, observed)
    assert len(fitted.evidence["h"].outliers) == pytest.approx(len(spikes) + 20, abs=1)
    assert rmse(fitted.apply(SIMULATION, observations=observed).h, truth) < 0.06


def test_a_surge_that_every_station_sees_counts_against_the_skill():
    surge = SIMULATION.time.copy(data=3.0 * np.isin(np.arange(400), (380, 381)))
    fitted = dm.fit_corrector(SIMULATION, measured(SIMULATION.h + surge, noise=0.05), method="bias")
    assert fitted.skill.rmse[0] > 0.4


def test_missing_forcing_opens_the_interval_and_absent_forcing_is_refused(caplog):
    forcing = pd.DataFrame({"time": SIMULATION.time, "wind": red_noise(400, 0.5, 3)})
    truth = SIMULATION.h + SIMULATION.time.copy(data=forcing.wind)
    fitted = dm.fit_corrector(SIMULATION, measured(truth, noise=0.05), forcing=forcing, method="regression")
    assert (
        covered(fitted.apply(SIMULATION, forcing=forcing[:200]).isel(time=slice(200, None)), truth[200:])
        > 0.8
    )
    assert "missing" in caplog.text
    with pytest.raises(dm.InputError, match="covers the simulation"):
        fitted.apply(SIMULATION, forcing=forcing.assign(time=forcing.time + pd.Timedelta(days=900)))


def test_twin_sensors_do_not_pass_for_unseen_places():
    observed = measured(SIMULATION.h, noise=0.05)
    observed["h"] += np.tile(np.random.default_rng(0).normal(size=12), 400)
    twins = pd.concat([observed, observed.assign(station=observed.station + "b")])
    skill = dm.fit_corrector(SIMULATION, twins, method="bias").skill
    assert skill.rmse[skill.test == "unseen places"].min() > 0.2


def test_a_monthly_climate_run_keeps_its_variability():
    times = pd.date_range("1980", periods=360, freq="MS")
    run, seen = (pd.DataFrame({"time": times, "h": red_noise(360, 0.6, seed) + seed}) for seed in (0, 2))
    assert dm.fit_corrector(run, seen).apply(run).h.std() > 0.8


def test_rain_stays_non_negative():
    rain = np.maximum(SIMULATION, 0)
    observed = measured(rain.h).assign(h=lambda table: np.maximum(table.h - 0.3, 0))
    corrected = dm.fit_corrector(rain, observed).apply(rain, observations=observed)
    assert corrected.h.min() == corrected.h_lower.min() == 0
    assert (corrected.h == 0).mean() > 0.2


def test_directions_are_corrected_across_north():
    simulation = (40 * SIMULATION) % 360
    observed = measured(40 * SIMULATION.h + 25).assign(h=lambda table: table.h % 360)
    fitted = dm.fit_corrector(simulation, observed, reading=dm.Reading(directions=("h",)))
    turned = (fitted.apply(simulation).h - simulation.h) % 360
    assert rmse(turned, 25) < 1


class TestFreeRunning:
    YEARS = np.arange(365 * 60) / 365
    TIMES = xr.date_range("1960-01-01", periods=len(YEARS), calendar="noleap", use_cftime=True)

    def corrected(self, simulated, observed):
        run, seen = (
            xr.Dataset({"h": ("time", values)}, {"time": self.TIMES}) for values in (simulated, observed)
        )
        fitted = dm.fit_corrector(run, seen.isel(time=slice(365 * 30)))
        assert fitted.evidence["h"].free_running
        assert fitted.skill.wasserstein[0] < 0.4 * fitted.skill.raw_wasserstein[0]
        return fitted.apply(run).h.to_numpy()

    def test_warming_and_extremes_survive(self):
        climate = 0.08 * self.YEARS + 8 * np.cos(2 * np.pi * self.YEARS)
        simulated, truth = (
            climate + a + b * red_noise(len(climate), 0.7, s) for a, b, s in ((3, 2, 0), (0, 3, 1))
        )
        corrected = self.corrected(simulated, truth)
        warming = [series[-3650:].mean() - series[3650:7300].mean() for series in (corrected, simulated)]
        assert warming[0] == pytest.approx(warming[1], rel=0.06)
        assert np.quantile((corrected - climate)[-10950:], 0.99) == pytest.approx(3 * 2.326, rel=0.08)

    @pytest.mark.parametrize("drizzle", [-1.0, 0.8], ids=["too wet", "too dry"])
    def test_dry_days_and_downpours_survive(self, drizzle):
        simulated, truth = (
            size * np.maximum(red_noise(len(self.YEARS), 0.3, seed) - dry, 0) ** 2
            for size, dry, seed in ((1.5, drizzle, 0), (9, 0.2, 1))
        )
        corrected = self.corrected(simulated, truth)
        assert np.mean(corrected == 0) == pytest.approx(np.mean(truth == 0), abs=0.02)
        assert np.quantile(corrected, 0.99) == pytest.approx(np.quantile(truth, 0.99), rel=0.1)


class TestSameTimeObservations:
    TRUTH = SIMULATION.h + 0.5 * weather(seed=7)
    OBSERVED = measured(TRUTH, stations(20), noise=0.02)

    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls):
        return dm.fit_corrector(SIMULATION, cls.OBSERVED)

    def test_they_remove_an_error_that_nothing_predicts(self, fitted):
        corrected = fitted.apply(SIMULATION, observations=self.OBSERVED)
        assert rmse(corrected.h, self.TRUTH) < 0.15 * rmse(SIMULATION.h, self.TRUTH)
        hidden = measured(self.TRUTH, stations(20, seed=3), noise=0.02, seed=4)
        found = fitted.apply(SIMULATION, observations=self.OBSERVED, at=hidden.drop(columns="h"))
        assert 0.8 <= covered(found, hidden.h) <= 0.97

    def test_their_effect_fades_after_the_last_one(self, fitted):
        until = self.OBSERVED[self.OBSERVED.time <= pd.Timestamp(SIMULATION.time[200].item())]
        used, unused = fitted.apply(SIMULATION, observations=until), fitted.apply(SIMULATION)
        effect = np.abs(used.h - unused.h).mean(["lon", "lat"]).to_numpy()
        assert effect[201] / effect[200] == pytest.approx(0.8, abs=0.1)
        assert effect[300] < 0.02 * effect[200]
        assert used.h_std[200].mean() < used.h_std[202].mean() < used.h_std[230].mean()

    def test_later_ones_count_only_with_smooth(self, fitted):
        later = self.OBSERVED[self.OBSERVED.time > pd.Timestamp(SIMULATION.time[200].item())]
        before = fitted.apply(SIMULATION).h[:201]
        xr.testing.assert_equal(fitted.apply(SIMULATION, observations=later).h[:201], before)
        sparse = self.OBSERVED[self.OBSERVED.time.dt.hour == 0]
        causal, smooth = (fitted.apply(SIMULATION, observations=sparse, smooth=s).h for s in (False, True))
        assert rmse(smooth, self.TRUTH) < 0.85 * rmse(causal, self.TRUTH)


def test_intervals_open_where_a_boundary_layer_may_hide():
    x = (np.arange(30) + 0.5) / 30
    wave = red_noise((100, 1), 0.8, 0) * np.cos(x)
    simulation = xr.Dataset({"h": (("time", "x"), wave)}, {"time": np.arange(100.0), "x": x})
    truth = simulation + np.tanh(40 * simulation.x)
    corrected = dm.fit_corrector(simulation, truth.isel(x=slice(3, None, 2)), method="bias").apply(simulation)
    assert covered(corrected.isel(x=0), truth.h.isel(x=0)) == 1
    assert corrected.h_std.isel(x=slice(4, -2)).max() < 0.01
