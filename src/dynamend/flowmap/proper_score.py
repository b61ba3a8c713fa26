"""A proper score of a stepper's forecasts, by which a random model is compared with a deterministic one."""

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.ensemble import Calibration, ensemble_on, matched_gain
from dynamend.flowmap.held_out import Windows, lead_bins
from dynamend.flowmap.odds import predictive_of
from dynamend.flowmap.paths import RandomStepper, statistics, summarised
from dynamend.flowmap.stepper import Stepper

_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
_PATHS = 128


def scores(stepper: Stepper, windows: Windows) -> Floats:
    """The quantile loss and the RMS error, in standard deviations, each as a geometric mean over bins of lead.

    Without varying inputs every model ends at the same climate, so each doubling of the lead counts alike.
    """
    (mean, *quantiles), schema = _forecasts(stepper, windows), windows.train.schema
    misses = (
        -schema.difference(np.array(quantiles), windows.truth).T / windows.train.spread[:, None, None, None]
    )
    losses = np.maximum(misses * _LEVELS, misses * np.subtract(_LEVELS, 1)).mean(axis=3)
    edges, known = lead_bins(len(mean), 2), np.isfinite(windows.truth.T)
    total, count = (
        np.add.reduceat(part.sum(axis=(0, 1)), edges[:-1]) for part in (np.where(known, losses, 0), known)
    )
    curves = np.array([total / np.maximum(count, 1), windows.error_by_lead(mean, edges)])[:, count > 0]
    weights = np.diff(np.sqrt(edges))[count > 0] if schema.driven else None
    return np.asarray(np.exp(np.average(np.log(curves + 1e-17), axis=1, weights=weights)))


def _forecasts(stepper: Stepper, windows: Windows) -> list[Floats]:
    """The mean and the quantiles. A deterministic model's are normal, and calibrated on these very windows."""
    if isinstance(stepper, RandomStepper):
        hidden = stepper.init(windows.history.last(stepper.history_rows))
        found = summarised(stepper, hidden, windows.course, _PATHS, lambda paths: statistics(paths, _LEVELS))
        return [found[0], *found[4:]]
    gain = matched_gain(stepper, windows)
    ensemble, extent = ensemble_on(stepper, windows, gain), windows.extent
    centre = np.where(extent.diverged(ensemble.centre)[..., None], extent.mean, ensemble.centre)
    leads = 1 + np.arange(len(centre))[:, None]
    band = Calibration.fit(gain, [(windows, ensemble)]).widen(ensemble._replace(centre=centre), leads, extent)
    return [centre, *map(predictive_of(band, extent.schema.bounds).quantile, _LEVELS)]
