"""The figures of docs/limits.md and docs/ensembles.md: python benchmarks/limits.py cavity|ensemble [METHOD]."""

import sys
from dataclasses import replace

import numpy as np
import xarray as xr

import dynamend as dm
from dynamend.correction.limits import Limits
from dynamend.systems import odes


def cavity(method):
    case = dm.generate("cavity", frames=400)
    given = {"forcing": case.forcing}
    fitted = dm.fit_corrector(case.simulation, case.observations, method=method, conserve="u,v", **given)
    free = replace(fitted, bands=[replace(fitted.bands[0], limits=Limits())])
    for label, corrector in (("free", free), ("conserved", fitted)):
        flow = corrector.apply(case.simulation, **given)[["u", "v"]]
        divergence = (flow.u.differentiate("x") + flow.v.differentiate("y"))[:, 1:-1, 1:-1]
        local, future = (rms((flow - part).to_dataarray()) for part in (case.local, case.future))
        print(f"{label}: divergence {rms(divergence):.2g}, RMSE unseen {local:.3g}, future {future:.3g}")


def ensemble(method):
    """Ten wrong oscillators with perturbed parameters, against readings with noise."""
    rng, times, wrong = np.random.default_rng(0), 0.05 * np.arange(2000), odes.WRONG_OSCILLATOR
    springs = [
        replace(wrong, damping=wrong.damping * a, stiffness=wrong.stiffness * b)
        for a, b in 1 + 0.05 * rng.normal(size=(10, 2))
    ]
    truth, *runs = (odes.integrate(s, [1, 0], times, 0.05)[:, 0] for s in (odes.TRUE_OSCILLATOR, *springs))
    raw = xr.Dataset({"height": (("member", "time"), np.array(runs))}, {"time": times})
    seen = xr.Dataset({"height": ("time", truth + 0.02 * rng.normal(size=2000))}, {"time": times})
    corrected = dm.fit_corrector(raw, seen.isel(time=slice(1000)), method=method).apply(raw)
    print(dm.score(corrected, seen.isel(time=slice(1000, None)), baseline=raw))


def rms(values):
    return float((values**2).mean()) ** 0.5


if __name__ == "__main__":
    {"cavity": cavity, "ensemble": ensemble}[sys.argv[1]](sys.argv[2] if sys.argv[2:] else "auto")
