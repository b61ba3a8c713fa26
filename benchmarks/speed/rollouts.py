"""Learned steppers beside the solvers that made their data. Run as a module, this prints the table's rows."""

import json
import logging
import time
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp

import dynamend as dm
from benchmarks.flow_tools import lecture_data
from dynamend.numerics.runge_kutta import runge_kutta_step
from dynamend.systems import cylinder
from dynamend.systems.odes import integrate, lorenz

STEP, MEMBERS, ENSEMBLE_STEPS, LONG_STEPS = 0.01, 1000, 500, 200_000
SAMPLED, TIMED_STEPS = 20, 20_000  # members that are scored; `solve_ivp` is timed on these, and scaled up
SETTLED, TRAINING, PERIODS = 300, 400, 20  # seconds of the wake that are dropped, and learned from
TOLERANCES = 10 ** -np.arange(3, 13.6, 0.5)


def timed(work, repeats=3):
    """The first call's seconds, the quickest later call's, and the result."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return seconds[0], min(seconds[1:], default=None), result


def plain_lorenz(_, state):
    x, y, z = state.tolist()  # Python's floats are quicker than NumPy's
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def traced_lorenz(_, state, __=None):
    x, y, z = state
    return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def by_scipy(method, tolerance, starts, steps):
    times, options = STEP * np.arange(steps + 1), {"method": method, "rtol": tolerance, "atol": tolerance}
    return np.array(
        [solve_ivp(plain_lorenz, times[[0, -1]], one, t_eval=times, **options).y.T for one in starts]
    )


def by_diffrax(tolerance, starts, steps):
    with jax.enable_x64():
        return np.asarray(_compiled_solver(tolerance, starts, steps))


@partial(jax.jit, static_argnums=2)
def _compiled_solver(tolerance, starts, steps):
    times = STEP * jnp.arange(steps + 1)
    solve = partial(diffrax.diffeqsolve, diffrax.ODETerm(traced_lorenz), diffrax.Dopri8(), 0, times[-1], STEP)
    control, saved = diffrax.PIDController(tolerance, tolerance), diffrax.SaveAt(ts=times)
    return jax.vmap(lambda start: solve(start, saveat=saved, stepsize_controller=control, max_steps=None).ys)(
        starts
    )


@partial(jax.jit, static_argnums=1)
def _fixed_steps(starts, steps):
    return jax.lax.scan(
        lambda state, _: (runge_kutta_step(traced_lorenz, state, STEP, 4), state), starts.T, length=steps + 1
    )[1]


def by_fixed_steps(starts, steps):
    with jax.enable_x64():
        return np.asarray(_fixed_steps(starts, steps)).transpose(2, 0, 1)


def lorenz_rows(flow, starts):
    """Adaptive solvers get the loosest tolerance at which they are as accurate as the model, or else the tightest."""
    truth = integrate(lorenz, starts[:SAMPLED], STEP * np.arange(ENSEMBLE_STEPS + 1), STEP / 4)

    def error(solve):
        misses = solve(starts[:SAMPLED], ENSEMBLE_STEPS) - truth
        return float(np.median(np.sqrt(np.mean(misses**2, axis=(1, 2)))) / truth.std())

    def matched(solve):
        return next(
            (each for t in TOLERANCES if error(each := partial(solve, t)) <= ours),
            partial(solve, TOLERANCES[-1]),
        )

    def learned(starts, steps):
        return flow.forecast(starts[:, None], steps=steps)

    ours = error(learned)
    scipy = {f"`solve_ivp`, {method}": matched(partial(by_scipy, method)) for method in ("DOP853", "LSODA")}
    compiled = {"diffrax, Dopri8": matched(by_diffrax), "Runge-Kutta 4 in JAX, fixed steps": by_fixed_steps}
    for what, runs, steps, target in (
        (f"Lorenz, {MEMBERS:,} members of {ENSEMBLE_STEPS} steps", starts, ENSEMBLE_STEPS, 50),
        (f"Lorenz, one run of {LONG_STEPS:,} steps", starts[:1], LONG_STEPS, 10),
    ):
        row, some = partial(_row, what, timed(partial(learned, runs, steps)), ours), runs[:SAMPLED]
        for name, solve in scipy.items():
            seconds = timed(partial(solve, some, min(steps, TIMED_STEPS)), 1)[1]
            seconds *= len(runs) / len(some) * max(steps / TIMED_STEPS, 1)
            yield row(name, (seconds, seconds), error(solve), target)
        for name, solve in compiled.items():
            yield row(name, timed(partial(solve, runs, steps), 2), error(solve), None)


def wake_row():
    """The error is the RMS over all frames, as a share of the RMS of the velocity's departures from its mean."""
    known = SETTLED + TRAINING
    cylinder.solve(frames=50)
    frames = known + 350
    seconds, _, wake = timed(partial(cylinder.solve, frames=frames), 0)
    strouhal = cylinder.strouhal_and_drag(wake.coefficients[SETTLED:])[0]
    steps = round(PERIODS * 2 * cylinder.RADIUS / (cylinder.INFLOW * strouhal))
    coordinates = {"time": np.arange(1.0, frames + 1), "x": cylinder.OUTPUT_X, "y": cylinder.OUTPUT_Y}
    record = xr.Dataset(
        {n: (tuple(coordinates), wake.velocity[:, k]) for k, n in enumerate("uv")}, coordinates
    )
    flow, truth = (
        dm.fit_flow_map(record.isel(time=slice(SETTLED, known))),
        record.isel(time=known + np.arange(steps)),
    )
    start = record.isel(time=slice(known - flow.stepper.history_needed, known))
    ours = timed(lambda: flow.forecast(start, steps=steps, members=0), 7)
    error, spread = (((truth - other).to_dataarray() ** 2).mean() for other in (ours[2], truth.mean("time")))
    what, solving = f"Cylinder wake: {PERIODS} periods", seconds * steps / frames
    return _row(what, ours, float(error / spread) ** 0.5, "its solver", (solving, solving), None, 100) | {
        "most_error": 0.05
    }


def _row(what, ours, error, peer, theirs, peer_error, target):
    times = {"first": ours[0], "warm": ours[1], "peer_first": theirs[0], "peer_warm": theirs[1]}
    return {"what": what, "peer": peer, "error": error, "peer_error": peer_error, "target": target, **times}


if __name__ == "__main__":
    logging.getLogger("dynamend").setLevel(logging.ERROR)
    train, test = lecture_data(test_steps=2000)
    starts = test[:, 100::100].reshape(MEMBERS, 3)
    print(json.dumps({"rows": [*lorenz_rows(dm.fit_flow_map(train, dt=STEP), starts), wake_row()]}))
