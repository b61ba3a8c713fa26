"""A prior's named parameters: forecasts beside SciPy's `least_squares`, and how often the errors cover the truth.

python benchmarks/flow_parameters.py [pendulum] [tables] [fields] [DRAWS]
"""

import logging
import sys
import time
from functools import partial

import numpy as np
from parameter_problems import FIELD_PROBLEMS, PROBLEMS, double_pendulum
from scipy.optimize import least_squares

import dynamend as dm
from dynamend.flowmap.models.identification import series
from dynamend.flowmap.models.identification.fields import identified_field
from dynamend.flowmap.models.identification.likelihood import with_standard_errors
from dynamend.flowmap.parameters import Unknowns
from dynamend.flowmap.prior import Prior
from dynamend.io.read.frame_layouts import frame_layouts
from dynamend.io.read.gridded_runs import opened, read_gridded
from dynamend.io.read.trajectories import Columns, read_trajectories
from dynamend.io.reading import DEFAULT

PENDULUM = PROBLEMS["double pendulum"]
LENGTHS = (10, 25, 50, 125, 250, 500, 1000)  # rows in a segment
AHEAD = 100


def swings(values, starts, rows):
    """(row, state, ...) by two RK4 steps a row."""
    path, h = [starts], PENDULUM.dt / 2

    def rate(x):
        return np.array(double_pendulum(0, x, *values))

    for _ in range(2 * rows - 2):
        k1 = rate(x := path[-1])
        k2 = rate(x + h / 2 * k1)
        k3 = rate(x + h / 2 * k2)
        path.append(x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + h * k3)))
    return np.array(path[::2])


def shot(readings, values, states, length):
    """Multiple shooting with free starts, weighted by the true noise. Returns the parameters and the paths."""
    measured, noise = readings.reshape(-1, length, 4).transpose(1, 2, 0), readings.std(axis=0)[:, None]
    count, nudges = measured.shape[2], 1e-7 * np.eye(11, 10, -1).T

    def paths(unknowns):
        return swings(unknowns[:6], unknowns[6:].reshape(4, count), length)

    def jacobian(unknowns):
        starts = unknowns[6:].reshape(4, count, 1) + nudges[6:, None]
        runs = swings(unknowns[:6, None] + nudges[:6], starts, length) / noise[..., None]
        slopes = (runs[..., 1:] - runs[..., :1]) / 1e-7
        own = (slopes[..., 6:, None] * np.eye(count)[:, None]).reshape(measured.size, -1)
        return np.hstack([slopes[..., :6].reshape(-1, 6), own])

    found = least_squares(
        lambda unknowns: np.nan_to_num((paths(unknowns) - measured) / noise, nan=1e3).ravel(),
        np.r_[values, states[::length].T.ravel()],
        jacobian,
        x_scale="jac",
        max_nfev=30,
    ).x
    return found[:6], paths(found).transpose(2, 0, 1).reshape(-1, 4)


def pendulum(draws):
    starts = PENDULUM.run(np.random.default_rng(999))[1][:400:10]
    truth = swings(PENDULUM.truth.values(), starts.T, AHEAD + 1).transpose(2, 0, 1)

    def error(forecast):
        return np.sqrt(np.mean((forecast - truth)[..., :2] ** 2))

    errors = {}
    for seed in range(draws):
        table, options = PENDULUM.draw(seed)
        forecast = dm.fit_flow_map(table, **options).forecast(starts[:, None], steps=AHEAD)
        errors.setdefault("dynamend", []).append(error(forecast))
        values, states = list(options["parameters"].values()), table[options["states"]].to_numpy()
        fit = partial(shot, states)
        for length in LENGTHS:
            values, states = fit(values, states, length)
            forecast = swings(values, starts.T, AHEAD + 1).transpose(2, 0, 1)
            errors.setdefault(f"least_squares, segments of {length}", []).append(error(forecast))
    print(f"Double pendulum: RMSE of the angles over {AHEAD} steps, geometric mean of {draws} draws")
    for name, each in errors.items():
        print(f"  {name}: {np.exp(np.log(each).mean()):.5f} of {np.round(each, 5)}", flush=True)


def table_parameters(table, prior, states, inputs, hidden, parameters):
    """Only the estimator, on all rows: the rest of a fit would take longer."""
    unknowns = Unknowns.of(parameters, (), hidden, states)
    data = read_trajectories(table, Columns(unknowns.measured, inputs)).evened()
    prior = Prior.of(prior, data, unknowns)
    fit = series.identified(prior, data, series.sample(data, prior, 1))
    return with_standard_errors(fit.path).law.prior.parameters


def field_parameters(field, prior, parameters):
    sources = opened(field, DEFAULT)
    data = read_gridded(sources, Columns(), DEFAULT)
    return identified_field(
        prior, data, frame_layouts(sources, data, DEFAULT), Unknowns(parameters)
    ).parameters


def coverage(estimator, problems, draws):
    print(
        f"Share within 1.96 standard errors, RMS of the miss over the error, and CPU seconds, in {draws} draws"
    )
    for name, problem in problems.items():
        scores, seconds = [], 0
        for seed in range(draws):
            data, options = problem.draw(seed)
            start = time.process_time()
            found = estimator(data, **options)
            seconds += time.process_time() - start
            scores += [(found[key].value - value) / found[key].error for key, value in problem.truth.items()]
        inside, size = np.mean(np.abs(scores) < 1.96), np.sqrt(np.mean(np.square(scores)))
        print(f"  {name}: {inside:.0%}, {size:.2f}, {seconds / draws:.1f}", flush=True)


if __name__ == "__main__":
    logging.getLogger("dynamend").setLevel(logging.ERROR)
    parts = {
        "pendulum": pendulum,
        "tables": partial(coverage, table_parameters, PROBLEMS),
        "fields": partial(coverage, field_parameters, FIELD_PROBLEMS),
    }
    for part in [word for word in sys.argv[1:] if word in parts] or parts:
        parts[part](next((int(word) for word in sys.argv[1:] if word.isdigit()), 10))
