import numpy as np
import planted
import pytest
import xarray as xr

import dynamend as dm
from dynamend.evaluation import metrics


@pytest.fixture(scope="module")
def case():
    """Members with a bias, and with a fifth of the spread that their mean's error has."""
    rng, mean = np.random.default_rng(0), planted.weather(300, size=(6, 5))
    spread = xr.DataArray(rng.normal(size=(300, 5)), {"time": mean.time, "member": range(5)})
    truth = mean + 1 + xr.DataArray(0.25 * rng.normal(size=300), {"time": mean.time})
    ensemble, observations = (mean + 0.05 * spread).rename("h"), planted.measured(truth, noise=0.02)
    seen = observations[observations.time < mean.time.values[180]]
    corrector = dm.fit_corrector(ensemble, seen, method="bias")
    return ensemble, observations.drop(seen.index), corrector, corrector.apply(ensemble)


def test_crps_and_ranks_of_a_known_ensemble():
    members, truth = np.array([[0.0, 1.0], [0.0, 1.0]]), np.array([0.5, 1.0])
    assert metrics.crps(members, truth) == pytest.approx(0.25)
    assert metrics.rank_histogram(members, truth) == pytest.approx([0, 0.75, 0.25])


def test_members_keep_their_ranks_and_get_the_right_spread(case):
    ensemble, later, _, corrected = case
    assert corrected.h.dims == ensemble.dims
    assert (corrected.h.values.argsort() == ensemble.values.argsort()).all()
    scores = dm.score(corrected, later, baseline=ensemble)
    assert scores.estimate["h"]["crps"] < 0.25 * scores.baseline["h"]["crps"]
    assert scores.estimate["h"]["rank_unevenness"] < 0.15 < 0.7 < scores.baseline["h"]["rank_unevenness"]


def test_files_tables_and_points_get_the_same_members(case, tmp_path):
    ensemble, _, corrector, corrected = case
    corrector.save(tmp_path / "h.dyn")
    dm.load(tmp_path / "h.dyn").write(tmp_path / "h.nc", ensemble)
    assert xr.load_dataset(tmp_path / "h.nc").h.values == pytest.approx(corrected.h.values)
    table, expected = ensemble.to_dataframe().reset_index(), corrected.h.values.ravel()
    assert corrector.apply(table).h.values == pytest.approx(expected)
    found = corrector.apply(ensemble, at=table.drop(columns="h")[::97])
    assert found.h.values == pytest.approx(expected[::97], abs=1e-5)
