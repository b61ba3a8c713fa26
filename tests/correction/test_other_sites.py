"""A model of one run, at sites that it has never seen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynamend as dm
from dynamend.core import frames
from dynamend.errors import InputError


@pytest.fixture(scope="module")
def network():
    """Twelve stations, of which eight are fitted. The error follows the local wind, which has gaps."""
    rng, count = np.random.default_rng(0), 12
    table = pd.DataFrame(
        {"time": np.repeat(np.arange(40), count), "station": np.tile(list("abcdefghijkl"), 40)}
    )
    table["x"] = np.tile(rng.permutation(count), 40).astype(float)
    table["h"], table["wind"] = rng.normal(size=(2, len(table)))
    true = table.h + 0.5 * table.wind + 0.05 * rng.normal(size=len(table))
    table.loc[[11, 23, 200], "wind"] = np.nan
    return table, true, table.station < "i"


@pytest.fixture(scope="module")
def fitted(network):
    table, true, old = network
    return dm.fit_corrector(table[old], table.assign(h=true)[old].drop(columns="wind"), method="regression")


def test_new_stations_get_what_transfers_and_old_ones_keep_their_own(network, fitted, caplog):
    table, true, old = network
    result = fitted.apply(table, quantiles=[95])
    assert result[old].drop(columns="h_q95").equals(fitted.apply(table[old]))
    assert result.h_q95.to_numpy() == pytest.approx(result.h_upper, abs=1e-5)
    assert (result.h - true)[~old].abs().median() < 0.2 * (table.h - true).abs().median()
    assert true.between(result.h_lower, result.h_upper)[~old].mean() > 0.8
    assert "has sites that the fit did not" in caplog.text
    at = fitted.apply(table, at=table[["time", "station"]][100:130])
    assert at.h.to_numpy() == pytest.approx(result.h[100:130], abs=1e-5)


def test_the_block_size_does_not_matter(network, fitted, monkeypatch):
    table, true, old = network
    seen = table.assign(h=true)[table.station == "l"]
    whole = fitted.apply(table[~old], observations=seen)
    monkeypatch.setattr(frames, "BLOCK_VALUES", 300)
    assert fitted.apply(table[~old], observations=seen).h.to_numpy() == pytest.approx(whole.h)


def test_a_saved_model_serves_a_grid_and_holds_no_observation(network, fitted, tmp_path):
    rng = np.random.default_rng(1)
    fields = {name: (("time", "x"), rng.normal(size=(20, 30))) for name in ("h", "wind")}
    grid = xr.Dataset(fields, {"time": np.arange(20), "x": np.linspace(0, 11, 30)})
    fitted.save(tmp_path / "model.dyn")
    loaded = dm.load(tmp_path / "model.dyn")
    assert np.abs(loaded.apply(grid).h - grid.h - 0.5 * grid.wind).median() < 0.05
    kept = loaded.bands[0].digests["h"].sample
    assert np.abs(np.subtract.outer(np.r_[kept.target, kept.observed], network[1].to_numpy())).min() > 0


def test_what_cannot_transfer_is_refused(network, fitted, tmp_path):
    table, true, _ = network
    with pytest.raises(InputError, match="has 4 of its 12 sites"):
        fitted.update(table, table.assign(h=true))
    older = replace(fitted, bands=[replace(fitted.bands[0], digests={})])
    with pytest.raises(InputError, match="has 4 of its 12 sites where the model"):
        older.apply(table)
