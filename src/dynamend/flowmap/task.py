"""What a method is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.effort import by_effort
from dynamend.errors import InputError
from dynamend.flowmap.held_out import Windows
from dynamend.flowmap.parameters import Unknowns
from dynamend.flowmap.prior import Prior
from dynamend.flowmap.replay import Replay
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Stepper

T = TypeVar("T")
_GOOD_ENOUGH = 2e-3


@dataclass(frozen=True)
class Settings:
    """The user's options. `widths`, `activations` and `epochs` shape a network, if given."""

    seed: int = 0
    widths: tuple[int, ...] = ()
    activations: tuple[str, ...] = ()
    epochs: int | None = None
    prior: Callable[..., object] | None = None
    effort: str = "normal"
    solver: Callable[..., object] | None = None
    unknowns: Unknowns = field(default_factory=Unknowns)

    @property
    def share(self) -> float:
        """Of the normal effort's budgets."""
        return self.by_effort(0.15, 1, 2)

    def by_effort(self, quick: T, normal: T, thorough: T) -> T:
        return by_effort(self.effort, quick, normal, thorough)


class FoldErrors(NamedTuple):
    """Their geometric `mean`, and that over the error on the validation data, which are the latest fold."""

    mean: float
    over_latest: float


@dataclass(frozen=True)
class Candidate:
    """`refit` fits the same model to all the data, starting from this fit. Only the winner's is called.

    `final` says that only noise or round-off is left, so that `auto` need look no further. A combination is
    refitted through its `members`. A model that is cheap to refit brings its errors on the forward `folds`.
    """

    name: str
    stepper: Stepper
    refit: Callable[[Trajectories], Stepper] | None = None
    final: bool = False
    folds: FoldErrors | None = None
    members: tuple[Candidate, ...] = ()


@dataclass(frozen=True)
class Task:
    """`train` has one step a row (see `Trajectories.evened`).

    `judge(stepper)` is the typical error of free-running forecasts on the validation data, in standard
    deviations of the states; it remembers each stepper's. `best` holds the best so far of each method that
    has run. `alone` is set when the user named the method, which then has the whole budget. `folds` gives the
    forward folds, on which a method that is cheap to refit chooses its settings. `settled` is set once a fit
    leaves only noise.
    """

    train: Trajectories
    settings: Settings
    judge: Callable[[Stepper], float]
    alone: bool = False
    prior: Prior | None = None
    folds: Callable[[], list[Windows]] = list
    settled: bool = False
    best: dict[str, Stepper] = field(default_factory=dict)
    solver: Solver | None = None

    @cached_property
    def replay(self) -> Callable[[Stepper], float]:
        """The error of a free run of the training rows; it remembers each stepper's."""
        return cache(Replay.of(self.train).error)

    def cross_validated(self, fit: Callable[[Trajectories], Stepper], lags: int) -> FoldErrors:
        """On the forward folds whose training rows hold windows of `lags`."""
        usable = [fold for fold in self.folds() if fold.complete_stretch > lags + 2]
        errors = [fold.typical_error(fit(fold.train)) for fold in usable] or [self.judge(fit(self.train))]
        mean = float(np.exp(np.log(errors).mean()))
        return FoldErrors(mean, mean / errors[0])

    @property
    def errors(self) -> dict[str, float]:
        return {method: self.judge(stepper) for method, stepper in self.best.items()}

    @property
    def good_enough(self) -> bool:
        """Whether a field's error is already so small that no costlier method is worth its time."""
        return min(self.errors.values(), default=np.inf) < _GOOD_ENOUGH

    def handicapped(self, stepper: Stepper) -> float:
        """The judge's error, raised if the stepper needs a history where the states might have sufficed."""
        demanding = stepper.history_needed > 1 and len(self.train.schema.states) > 1
        return self.judge(stepper) * (1.25 if demanding else 1)

    def points_to_hidden_states(self, margin: float) -> bool:
        """Whether the past cuts the error to `margin` of the others', or helps at all a lone state."""
        errors = self.errors
        delay, others = errors.pop("delay", np.inf), min(errors.values(), default=0)
        return bool(delay < others * (0.9 if len(self.train.schema.states) == 1 else margin))

    def require_regular_steps(self, method: str) -> None:
        if not self.train.schema.regular:
            raise InputError(
                f"--method {method} needs evenly spaced times, and these are not. Use --method field."
            )
