"""Add sensors to the cavity where `dynamend sensors` says, or at random; refit; score against the truth."""

import logging

import numpy as np
import xarray as xr

import dynamend as dm

logging.getLogger("dynamend").setLevel(logging.ERROR)
NETWORKS = ((10, 5, 21), (20, 10, 22), (40, 10, 23))  # sensors at first, added, seed
DRAWS = 11

case = dm.generate("cavity")
frames = {"time": slice(9, 1000, 10)}
simulation, truth = (data[["u"]].isel(frames) for data in (case.simulation, case.truth))
forcing = case.forcing.isel(frames)
sites = truth["u"].isel(time=0).to_dataframe().reset_index()[["x", "y"]].to_numpy()


def fitted(places):
    at = {axis: xr.DataArray(along, dims="sensor") for axis, along in zip("xy", places.T, strict=True)}
    readings = truth.sel(at).to_dataframe().reset_index(level="time")
    return dm.fit_corrector(simulation, readings.reset_index(drop=True), forcing=forcing, method="modal")


def rmse(corrector):
    return float(np.sqrt(((corrector.apply(simulation, forcing=forcing)["u"] - truth["u"]) ** 2).mean()))


for first, added, seed in NETWORKS:
    rng = np.random.default_rng(seed)
    present, free = np.split(rng.permutation(sites), [first])
    corrector = fitted(present)
    proposed = dm.propose_sensors(corrector, added)[["x", "y"]].to_numpy()
    ours = rmse(fitted(np.r_[present, proposed]))
    chance = np.array([rmse(fitted(np.r_[present, rng.permutation(free)[:added]])) for _ in range(DRAWS)])
    print(
        f"{first} + {added} sensors: RMSE {rmse(corrector):.3g} before, {ours:.3g} as proposed, "
        f"{np.median(chance):.3g} for the median random choice; better than {(ours < chance).sum()} of {DRAWS}",
        flush=True,
    )
