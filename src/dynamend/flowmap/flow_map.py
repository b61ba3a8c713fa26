"""A fitted time-stepper, with its intervals and its measured skill."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from os import PathLike
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.intervals import is_probability, threshold_of
from dynamend.core.odds import NO_ODDS, Odds, Thresholds
from dynamend.core.trajectories import Forecast, Run, Schema
from dynamend.errors import InputError
from dynamend.flowmap import combination as _combination  # noqa: F401  (a model file may hold its class)
from dynamend.flowmap.ensemble import MEMBERS, Calibration
from dynamend.flowmap.extent import Extent
from dynamend.flowmap.fallback import Fallback
from dynamend.flowmap.field_prior import FieldPrior
from dynamend.flowmap.filtering import reads_time
from dynamend.flowmap.forecasting import forecast_runs, random_forecasts
from dynamend.flowmap.lyapunov import leading_exponent
from dynamend.flowmap.models import METHODS, WITH_MEMORY, method
from dynamend.flowmap.models.hybrid import mended_map as _mended_map  # noqa: F401
from dynamend.flowmap.models.identification.hidden import parameters_of
from dynamend.flowmap.odds import with_odds
from dynamend.flowmap.parameters import Parameters
from dynamend.flowmap.paths import RandomStepper
from dynamend.flowmap.skill import FlowSkill
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import History, Stepper
from dynamend.io.names import find, listed
from dynamend.io.read.starts import read_start
from dynamend.io.read.trajectories import described
from dynamend.io.reading import DEFAULT, Reading
from dynamend.io.write.samples import gathered, require_no_axis
from dynamend.io.write.saving import noting_inputs
from dynamend.store import archive
from dynamend.store.schema import storable

for _name in METHODS:
    method(_name)  # registers the classes that a model file may hold


@storable("flow map")
class FlowMap:
    """`candidates` lists the validation error of every model that was tried; `description` is the winner.

    `starts` is the `History` of some test forecasts, from which long runs of the model can set out.
    `fallback` acts far from the data, unless the model is exact.
    """

    stepper: Stepper
    method: str
    description: str
    candidates: dict[str, float]
    extent: Extent
    calibration: Calibration
    skill: FlowSkill
    starts: tuple[Floats, ...]
    fallback: Fallback | None = field(default=None, kw_only=True)
    solver: Solver | None = field(default=None, kw_only=True)
    prior: FieldPrior | None = field(default=None, kw_only=True)  # if the solver is an equation's step

    @property
    def schema(self) -> Schema:
        return self.extent.schema

    @property
    def parameters(self) -> Parameters:
        """The prior's, by name, with their standard errors."""
        return self.prior.parameters if self.prior else parameters_of(self.stepper)

    @property
    def horizon(self) -> float:
        """The lead time up to which forecasts of the test data beat persistence and the mean."""
        return self.skill.horizon

    def forecast(
        self,
        start: Any,
        steps: int | None = None,
        *,
        members: int | None = None,
        quantiles: float | Iterable[float] = (),
        above: Thresholds = (),
        samples: int = 0,
        reading: Reading = DEFAULT,
    ) -> Any:
        """Fill the rows or frames of `start` that follow each run's last state, after appending `steps` more.

        pandas and xarray objects come back with NAME_std, NAME_lower and NAME_upper, unless `members` is 0.
        An array, laid out as for fitting or holding just one row, comes back without intervals.
        `quantiles`, `above` and `samples` are as for `Corrector.apply`.
        """
        odds, request = Odds.of(quantiles, above, samples), self._request(start, steps, reading)
        odds = odds.spelt(lambda name: find(name, request.names))
        self._check_clock(request.timed)
        members = self._usual_members if members is None else members
        members = members if request.takes_intervals else 0
        if odds:
            self._check_odds(odds, request, members)
        suffixes = {end for name in request.names for end in odds.suffixes(name) if is_probability(end)}
        thresholds = {end: request.in_model_units(threshold_of(end)) for end in sorted(suffixes)}
        found = self._forecasts(request.runs, members, request.labels, odds, thresholds)
        if odds:
            bounds, process = self.schema.bounds, self.calibration.process
            found = [with_odds(each, odds, thresholds, bounds, process, k) for k, each in enumerate(found)]
        return noting_inputs(
            gathered(request.answer(found, odds), odds.samples),
            start if isinstance(start, list | tuple) else [start],
        )

    _usual_members = MEMBERS

    def _request(self, start: Any, steps: int | None, reading: Reading) -> Any:
        return read_start(start, self.schema, steps, reading)

    def _check_odds(self, odds: Odds, request: Any, members: int) -> None:
        if not members:
            raise InputError(
                "--quantiles, --above and --samples need intervals. Give a table or a dataset, and 2 members or more."
            )
        angles = [
            state for state, period in zip(self.schema.states, self.schema.periods, strict=True) if period
        ]
        odds.require(request.names, angles)
        if odds.samples:
            require_no_axis(request.data)
        if odds.samples and not self.calibration.process:
            raise InputError(
                "--samples: the model is from an earlier release, which kept too little. Learn again."
            )

    def _check_clock(self, timed: bool) -> None:
        if not timed and reads_time(self.stepper, History(*self.starts), self.schema.dt):
            raise InputError(
                "the start has no times, but this model depends on the time, through a periodic force or its"
                " prior. Give the start as a table or dataset with a time column, on the clock of the training"
                " data. If those had no times, each of their runs began at 0."
            )

    def predict(
        self, runs: Sequence[Run], members: int = MEMBERS, labels: Sequence[str] = ()
    ) -> list[Forecast]:
        """For each run, the forecast of the rows after its last state. `labels` name the runs in messages."""
        return self._forecasts(runs, members, labels, NO_ODDS, {})

    def _forecasts(
        self,
        runs: Sequence[Run],
        members: int,
        labels: Sequence[str],
        odds: Odds,
        thresholds: dict[str, Floats],
    ) -> list[Forecast]:
        if members < 0 or members == 1:
            raise InputError(
                f"an ensemble cannot have {members} members. Give 2 or more, or 0 for no intervals."
            )
        labels = labels or [f"run {number}" for number in range(len(runs))]
        if isinstance(self.stepper, RandomStepper):
            return random_forecasts(
                self.stepper, self.extent, self.calibration, runs, members, labels, odds, thresholds
            )
        turns = [self._turns_to_training(run) for run in runs]
        runs = [
            replace(run, states=run.states + turn) if turn.any() else run
            for run, turn in zip(runs, turns, strict=True)
        ]
        found = forecast_runs(
            self.stepper, self.extent, self.calibration, runs, members, labels, self.fallback, odds.samples
        )
        return [each.shifted(-turn) if turn.any() else each for each, turn in zip(found, turns, strict=True)]

    def _turns_to_training(self, run: Run) -> Floats:
        """Models with a memory take angles unwrapped, so a history must be on the training data's own turn."""
        periods = self.schema.periods
        if self.method not in WITH_MEMORY or not periods.any():
            return np.zeros(len(periods))
        seen, given = (
            np.ma.masked_invalid(states).reshape(-1, len(periods)).mean(axis=0)
            for states in (self.starts[1], run.states)
        )
        return periods * np.round((seen - given).filled(0) / np.where(periods > 0, periods, np.inf))

    def lyapunov_exponent(self, steps: int = 5000, pairs: int = 64) -> float:
        """The leading exponent, per unit of time, averaged over `pairs` forecasts of `steps` each."""
        return leading_exponent(self.stepper.leader, self.extent, History(*self.starts), steps, pairs)

    @property
    def outline(self) -> str:
        return described(self.schema)

    def summary(self) -> dict[str, Any]:
        schema = self.schema
        return {
            "states": schema.states,
            "inputs": schema.inputs,
            "dt": schema.dt,
            "method": self.method,
            "model": self.description,
            "candidates": self.candidates,
            "skill": self.skill.summary(),
            **self.parameters.summary(),
        }

    def __str__(self) -> str:
        skill = self.skill
        errors, alone = (
            listed(f"{name} {value:.3g}" for name, value in rmse.items())
            for rmse in (skill.rmse, skill.solver_rmse or {})
        )
        return (
            f"{self.outline}\nModel: {self.description}.\n{skill.verdict()}\n"
            f"RMSE up to then, in {skill.forecasts} forecasts: {errors}. "
            f"The 90% interval held {skill.coverage:.0%} of the test values."
            + (f"\nRMSE of the solver alone, in the same forecasts: {alone}." if skill.solver_rmse else "")
            + (f"\n{self.parameters}" if self.parameters else "")
        )

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "flow map", self)

    def with_prior(self, prior: Callable[..., Any] | None) -> FlowMap:
        """Give a loaded model its prior back, after checking that it is the same function."""
        if self.prior and self.solver:
            return self.with_solver(self.prior.restored(prior, self.solver))
        return replace(self, stepper=self.stepper.with_prior(prior))

    def with_solver(self, solver: Callable[..., Any] | None) -> FlowMap:
        """Give a loaded model its solver back, after checking that it is the same function."""
        if solver is None:
            return self
        if self.solver is None:
            raise InputError("this model was learned without a solver. Leave the solver out.")
        restored = self.solver.restored(solver)
        return replace(self, stepper=self.stepper.with_solver(restored), solver=restored)
