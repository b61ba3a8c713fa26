"""Real simulations with station records, part of which is hidden."""

import shutil

import pandas as pd

from benchmarks import daily


def oresund_future(data, folder):
    simulation, observed = daily.oresund(data)
    return _tables(folder, simulation, observed, observed.time >= "2022-05-01")


def oresund_unseen(data, folder):
    simulation, observed = daily.oresund(data)
    return _tables(folder, simulation, observed, observed.station.isin(["Barseback", "Kobenhavn"]))


def seoul(data, folder):
    simulation, observed = daily.seoul(data)
    return _tables(folder, simulation, observed, observed.time >= "2016")


def iberia(data, folder):
    for name in ("NCEP_2T.nc", "NCEP_SLP.nc"):
        shutil.copyfile(data / "iberia" / name, folder / name)
    celsius = pd.read_csv(data / "iberia/tmean.txt", index_col=0, parse_dates=True, date_format="%Y%m%d")
    places = pd.read_csv(data / "iberia/stations.txt", index_col=0)
    # The pressure record ends in missing values.
    kelvin = celsius[celsius.index <= "2010-11-01"] + 273.15
    observed = pd.concat(
        pd.DataFrame({"time": kelvin.index, "station": name, "lon": at.longitude, "lat": at.latitude})
        .assign(**{"2T": kelvin[name].to_numpy()})
        .dropna()
        for name, at in places.iterrows()
    )
    task, answers = _hide(folder, observed, observed.time >= "2003")
    return {**task, "simulation": "NCEP_2T.nc", "forcing": ["NCEP_SLP.nc"]}, answers


def _tables(folder, simulation, observed, hidden):
    simulation.to_csv(folder / "simulation.csv", index=False)
    task, answers = _hide(folder, observed, hidden)
    return {**task, "simulation": "simulation.csv", "forcing": []}, answers


def _hide(folder, observed, hidden):
    variable = observed.columns[-1]
    observed[~hidden].to_csv(folder / "observed.csv", index=False)
    observed[hidden].drop(columns=variable).to_csv(folder / "points.csv", index=False)
    task = {"observations": "observed.csv", "variables": [variable], "at": "points.csv"}
    return task, [observed.loc[hidden, [variable]].to_numpy()]
