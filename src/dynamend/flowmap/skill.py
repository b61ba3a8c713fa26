"""How well a flow map forecast the test data, which chose nothing."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.ensemble import Calibration, Ensemble
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.held_out import Windows, lead_bins
from dynamend.store.schema import storable

TIME_UNITS = {"days": 86400.0, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0}


def time_unit(seconds: float) -> str:
    return next((name for name, size in TIME_UNITS.items() if seconds > 3 * size), "seconds")


@storable("forecast skill")
class FlowSkill:
    """Root-mean-square errors of free-running forecasts, in standard deviations of the states, by lead time.

    `horizon` is the lead time up to which the model beat both persistence and the training mean; it equals
    `leads[-1]` when the test ended first. `rmse` is in each state's own units, over all leads up to the
    horizon. `coverage` is the share of test values inside the 90% interval. `example` holds the first test
    forecast's `times`, `truth`, `states`, `lower` and `upper`. If the times were `dated`, leads are in seconds.
    `solver` and `solver_rmse` are the errors of any solver alone, from the same starts.
    """

    leads: Floats
    error: Floats
    persistence: Floats
    mean: Floats
    horizon: float
    rmse: dict[str, float]
    coverage: float
    forecasts: int
    example: dict[str, Floats]
    dated: bool = False
    solver: Floats | None = None
    solver_rmse: dict[str, float] | None = None

    @property
    def unbeaten(self) -> bool:
        """Whether the test ended before the horizon was reached."""
        return bool(self.horizon == self.leads[-1])

    def verdict(self) -> str:
        if not self.horizon:
            return "On test data the model did not beat persistence and the mean. Do not trust its forecasts."
        end = ", where the test ended" if self.unbeaten else ""
        unit = time_unit(self.horizon)
        lead = f"{self.horizon / TIME_UNITS[unit]:.5g} {unit}" if self.dated else f"{self.horizon:.4g}"
        return f"On test data the model beat persistence and the mean up to a lead of {lead}{end}."

    def summary(self) -> dict[str, Any]:
        alone = None if self.solver is None else {"rmse": self.solver_rmse, "error": self.solver.tolist()}
        return {
            **({"solver_alone": alone} if alone else {}),
            "horizon": self.horizon,
            "horizon_is_lower_bound": self.unbeaten,
            "rmse": self.rmse,
            "coverage": self.coverage,
            "forecasts": self.forecasts,
            **{name: getattr(self, name).tolist() for name in ("leads", "error", "persistence", "mean")},
        }


def assess(
    windows: Windows, ensemble: Ensemble, calibration: Calibration, alone: Floats | None = None
) -> FlowSkill:
    """`alone` are a solver's own forecasts."""
    schema, truth, extent = windows.train.schema, windows.truth, windows.extent
    edges = lead_bins(len(truth), 1.2)
    estimates = ensemble.centre, last_known(windows.history.states, extent.mean), extent.mean
    curves = np.array([windows.error_by_lead(estimate, edges) for estimate in estimates])
    # The few windows that reach furthest all start early in their runs, so they are no fair sample.
    reach = np.isfinite(truth).sum(axis=2)[::-1].cumsum(axis=0)[::-1] > 0
    known = np.isfinite(curves[0]) & (reach.mean(axis=1)[edges[:-1]] >= min(0.25, reach[0].mean()))
    (error, persistence, mean), ends = curves[:, known], edges[1:][known]
    elapsed = (windows.course.times - windows.course.times[:, :1]).mean(axis=0)
    steps = _steps_ahead(error, persistence, mean, ends)

    centre = _as_delivered(ensemble.centre, extent)
    misses = schema.difference(centre, truth)
    band = calibration.widen(ensemble._replace(centre=centre), 1 + np.arange(len(truth))[:, None], extent)
    beside = centre - misses if schema.periods.any() else truth
    assert band.lower is not None
    assert band.upper is not None
    inside = (band.lower <= beside) & (beside <= band.upper)
    shown = {"truth": beside, "states": centre, "lower": band.lower, "upper": band.upper}
    return FlowSkill(
        leads=elapsed[ends],
        error=error,
        persistence=persistence,
        mean=mean,
        horizon=float(elapsed[steps]),
        rmse=_rmse_by_name(windows, centre, steps),
        coverage=float(inside[np.isfinite(truth)].mean()),
        forecasts=truth.shape[1],
        example={"times": windows.course.times[0, 1:], **{name: v[:, 0].copy() for name, v in shown.items()}},
        dated=schema.epoch is not None,
        solver=None if alone is None else windows.error_by_lead(extent.bounded(alone), edges)[known],
        solver_rmse=None if alone is None else _rmse_by_name(windows, _as_delivered(alone, extent), steps),
    )


def _as_delivered(states: Floats, extent: Extent) -> Floats:
    return np.where(extent.diverged(states)[..., None], extent.mean, extent.bounded(states))


def _rmse_by_name(windows: Windows, states: Floats, steps: int) -> dict[str, float]:
    """Over the first `steps`, or all if that is 0. The cells of a field share its name."""
    misses = windows.train.schema.difference(states, windows.truth)[: steps or None]
    squares = np.ma.masked_invalid(misses**2).mean(axis=(0, 1)).filled(np.nan)
    known, squares = np.array(windows.train.schema.states)[squares >= 0], squares[squares >= 0]
    return {name: float(np.sqrt(squares[known == name].mean())) for name in dict.fromkeys(known.tolist())}


def last_known(states: Floats, otherwise: Floats) -> Floats:
    last = np.broadcast_to(otherwise, states[:, 0].shape)
    for row in states.swapaxes(0, 1):
        last = np.where(np.isnan(row), last, row)
    return last


def _steps_ahead(error: Floats, persistence: Floats, mean: Floats, ends: Floats) -> int:
    """The last lead before the model first loses. A tie while noise hides all motion is no loss."""
    wins = (error < persistence) & (error < mean)
    ties = np.logical_and.accumulate((persistence < 1.3 * persistence[0]) & (error < 1.1 * persistence))
    unbeaten = np.logical_and.accumulate(wins | (ties & (error < mean)))
    return int(ends[unbeaten & wins].max(initial=0))


def loses_overall(windows: Windows, states: Floats) -> bool:
    """Whether the forecasts erred more than persistence or the mean, over all leads."""
    mean = windows.extent.mean
    estimates = states, last_known(windows.history.states, mean), mean
    own, *plain = (np.nansum(windows.squared_errors(estimate)) for estimate in estimates)
    return bool(own > min(plain))
