"""How often the 90% interval holds, over seeded random problems: python benchmarks/intervals.py [COUNT] [EFFORT]."""

import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import dynamend as dm

LENGTHS, LATER = (24, 100, 400, 1500), 200
KINDS = ("additive", "factor", "rain")


def red(rng, shape, memory):
    noise = rng.normal(size=(shape[0] + 1000, *shape[1:]))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[1000:]


def problem(seed):
    """Hourly tables of a simulation and the truth, at up to 12 gauges and 4 other places."""
    rng = np.random.default_rng(seed)
    length, kind, gauges = LENGTHS[seed % 4], KINDS[seed // 4 % 3], rng.choice([1, 3, 6, 12])
    count, where = length + LATER, rng.uniform(0, 1, (gauges + 4, 2))
    distance = np.linalg.norm(where[:, None] - where, axis=2)

    def field(rows, memory):
        root = np.linalg.cholesky(np.exp(-distance / rng.uniform(0.2, 2)))
        return red(rng, (rows, len(where)), memory) @ root.T

    weather, wind = field(count, rng.uniform(0.6, 0.95)), field(count, 0.9)
    answer = lfilter([1 - (kept := rng.uniform(0, 0.9))], [1, -kept], wind, axis=0)
    slow, fast = field(count, 1 - 10 ** rng.uniform(-2, -0.5)), rng.standard_t(6, weather.shape)
    parts = [field(1, 0), weather, answer, np.abs(weather), slow, fast]
    true = weather + sum(size * part for size, part in zip(rng.uniform(0.05, 0.4, 6), parts, strict=True))
    shape = {
        "additive": lambda z: z,
        "factor": lambda z: np.exp(0.7 * z),
        "rain": lambda z: (z - 0.3).clip(0) ** 2,
    }
    table = pd.DataFrame(
        {
            "time": pd.date_range("2020", periods=count, freq="h").repeat(len(where)),
            "station": np.tile([f"s{k}" for k in range(len(where))], count),
            **{axis: np.tile(where[:, k], count) for k, axis in enumerate("xy")},
            "wind": wind.ravel(),
            "h": shape[kind](weather).ravel(),
        }
    )
    row, place = np.divmod(np.arange(len(table)), len(where))
    return table, shape[kind](true).ravel(), row < length, place < gauges, {"length": length, "kind": kind}


def scores(seed, effort):
    logging.getLogger("dynamend").setLevel(logging.ERROR)
    table, true, early, gauged, labels = problem(seed)
    seen = table.assign(h=true).drop(columns="wind")[early & gauged]
    corrector = dm.fit_corrector(table, seen, effort=effort, reading=dm.Reading(units={"h": "1"}))
    whole = corrector.apply(table, observations=seen)
    cold = corrector.apply(table[~early]).reindex(table.index)
    first_day = ~early & (table.time < table.time[~early].min() + pd.Timedelta("1D"))
    uses = {
        "later times": (whole, ~early & gauged),
        "other places": (whole, early & ~gauged),
        "cold start": (cold, first_day & gauged),
    }
    found = []
    for use, (out, rows) in uses.items():
        inside = (out.h_lower <= true) & (true <= out.h_upper)
        after, before = (np.sqrt(np.mean((side - true)[rows] ** 2)) + 1e-9 for side in (out.h, table.h))
        found.append(labels | {"use": use, "coverage": inside[rows].mean(), "ratio": after / before})
    return found


if __name__ == "__main__":
    count, effort = int(sys.argv[1]) if sys.argv[1:] else 360, sys.argv[2] if sys.argv[2:] else "normal"
    with ProcessPoolExecutor(2) as pool:
        rows = pd.DataFrame(
            [row for each in pool.map(partial(scores, effort=effort), range(count)) for row in each]
        )
    for label in ("length", "kind"):
        groups = rows.groupby(["use", label])
        summary = groups.coverage.agg(mean="mean", under_75=lambda c: (c < 0.75).mean())
        print(
            summary.assign(
                rmse_over_raw=groups.ratio.median(), harmed=groups.ratio.agg(lambda r: (r > 1.25).mean())
            ).round(2)
        )
