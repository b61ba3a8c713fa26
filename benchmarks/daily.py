"""The figures of docs/daily.md: python benchmarks/daily.py DATA [backtest] [updates] [refits]

DATA holds oresund/*.nc (DHI/modelskill) and seoul/Bias_correction_ucl.csv (Cho et al. 2020, UCI repository).
"""

import logging
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import dynamend as dm

PLACE = ["time", "station", "lon", "lat"]


def sides(table, name):
    observed = table[[*PLACE, "observed"]].rename(columns={"observed": name}).dropna()
    return table.drop(columns="observed"), observed


def oresund(folder):
    gauges = [xr.load_dataset(path) for path in sorted((folder / "oresund").glob("*.nc"))]
    names = {"MIKE21": "level", "Observation": "observed", "U10": "U10", "V10": "V10"}
    parts = [
        pd.DataFrame({"time": g.time, **{new: g[old] for old, new in names.items()}}).assign(
            station=g.attrs["name"], lon=float(g.x), lat=float(g.y)
        )
        for g in gauges
    ]
    return sides(pd.concat(parts, ignore_index=True), "level")


def seoul(folder):
    table = pd.read_csv(folder / "seoul/Bias_correction_ucl.csv", parse_dates=["Date"])
    table = table.dropna(subset=["station", "LDAPS_Tmax_lapse"]).drop(columns="Next_Tmin")
    names = {"Date": "time", "LDAPS_Tmax_lapse": "tmax", "Next_Tmax": "observed"}
    return sides(table.rename(columns=names).astype({"station": int}), "tmax")


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def rmse(estimates, observed):
    both = observed.merge(estimates, on=["time", "station"])
    name = observed.columns[-1]
    return float(np.sqrt(np.mean((both[f"{name}_x"] - both[f"{name}_y"]) ** 2)))


def backtest(folder):
    scores = dm.backtest(*oresund(folder), start="2022-05-01", every="6h", lead="48h")
    table = scores.table[scores.table.lead >= 1].set_index("lead")
    print(table.loc[[1, 3, 6, 12, 24, 48]].to_string())
    for rival in ("raw", "persistence"):
        gain = 1 - table.corrected / table[rival]
        print(f"gain over {rival}: {gain[3]:.1%} at 3 h, least {gain.min():.1%} at {gain.idxmin()} h")


def updates(folder):
    """Each day is corrected before its observations are taken in."""
    simulation, observed = seoul(folder)
    once, fit = timed(
        dm.fit_corrector, simulation[simulation.time < "2016"], observed[observed.time < "2016"]
    )
    later, model, days, spent = simulation[simulation.time >= "2016"], once, [], []
    for day, forecast in later.groupby("time"):
        days.append(model.apply(later[later.time <= day], at=forecast[PLACE]))
        if len(readings := observed[observed.time == day]):
            result, seconds = timed(model.update, forecast, readings)
            model, spent = result.corrector, [*spent, seconds]
            for shift in result.variables["tmax"].shifted:
                print(shift)
    print(
        f"seoul: raw {rmse(later, observed):.4f}, fitted once {rmse(once.apply(later), observed):.4f}, ",
        end="",
    )
    print(
        f"updated daily {rmse(pd.concat(days), observed):.4f}; fit {fit:.1f} s, update {np.mean(spent):.2f} s"
    )


def refits(folder):
    """Fit on the first part, take in the second, and score on the third."""
    for record, first, second in ((seoul, "2016", "2017"), (oresund, "2022-03-15", "2022-05-01")):
        both = simulation, observed = record(folder)
        old, _ = timed(dm.fit_corrector, *(side[side.time < first] for side in both))
        new, quick = timed(old.update, *(side[(side.time >= first) & (side.time < second)] for side in both))
        full, slow = timed(dm.fit_corrector, *(side[side.time < second] for side in both))
        scores = [
            rmse(m.apply(simulation), observed[observed.time >= second]) for m in (old, new.corrector, full)
        ]
        print(
            f"{record.__name__}: old {scores[0]:.4g}, updated {scores[1]:.4g}, refitted {scores[2]:.4g}; ",
            end="",
        )
        print(f"update {quick:.2f} s, refit {slow:.1f} s of CPU\n{new}")


if __name__ == "__main__":
    logging.getLogger("dynamend").setLevel(logging.ERROR)
    for part in sys.argv[2:] or ("backtest", "updates", "refits"):
        {"backtest": backtest, "updates": updates, "refits": refits}[part](Path(sys.argv[1]))
