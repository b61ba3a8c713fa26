"""The settings of a ridge regression on a delay window, and the fits that they give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.delay.delay_map import DelayMap
from dynamend.flowmap.models.delay.multistep import refined
from dynamend.flowmap.models.delay.ridge import DelayRidge
from dynamend.flowmap.task import Candidate, Task

_ROWS, _POINTS = 4000, 500  # in a search
_FINAL_ROWS, _FINAL_POINTS = 12_000, 1200
_CLEAR_GAIN = 0.97


class Kernel(NamedTuple):
    """The bumps' width, in standard deviations, and the ridge of the linear fit beneath them."""

    length: float
    linear_ridge: float


class Recipe(NamedTuple):
    """The fit of single steps is refined on free runs of each of `segments` steps in turn."""

    lags: int
    ridge: float
    kernel: Kernel | None = None
    segments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Fits:
    """Recipes fitted to `data`. What two of them share is computed once."""

    data: Trajectories
    rows: int = _ROWS
    points: int = _POINTS
    _regressions: dict[tuple[int, Kernel | None], DelayRidge] = field(default_factory=dict)
    _coefficients: dict[Recipe, Floats] = field(default_factory=dict)
    _steppers: dict[Recipe, DelayMap] = field(default_factory=dict)

    def regression(self, lags: int, kernel: Kernel | None = None) -> DelayRidge:
        return _kept(
            self._regressions,
            (lags, kernel),
            lambda: (
                self.regression(lags).with_kernel(kernel.linear_ridge, kernel.length, self.points)
                if kernel
                else DelayRidge.linear(self.data, lags, self.rows)
            ),
        )

    def stepper(self, recipe: Recipe) -> DelayMap:
        regression = self.regression(recipe.lags, recipe.kernel)
        return _kept(self._steppers, recipe, lambda: regression.stepper(self._fitted(recipe)))

    def _fitted(self, recipe: Recipe) -> Floats:
        regression = self.regression(recipe.lags, recipe.kernel)
        if not recipe.segments:
            return regression.coefficients(recipe.ridge)
        shorter, steps = recipe._replace(segments=recipe.segments[:-1]), recipe.segments[-1]
        return _kept(
            self._coefficients,
            recipe,
            lambda: refined(regression, self._fitted(shorter), recipe.ridge, steps),
        )


@dataclass(frozen=True)
class Search:
    """Steps that improve a recipe's validation error."""

    task: Task
    fits: Fits

    def error(self, recipe: Recipe) -> float:
        return self.task.judge(self.fits.stepper(recipe))

    def descended(self, recipe: Recipe, moved: Callable[[Recipe, int], Recipe | None]) -> Recipe:
        """Move up, or else down, for as long as that clearly helps."""
        for direction in (1, -1):
            start = recipe
            while (trial := moved(recipe, direction)) and self.error(trial) < _CLEAR_GAIN * self.error(
                recipe
            ):
                recipe = trial
            if recipe != start:
                break
        return recipe

    def with_best_ridge(self, recipe: Recipe) -> Recipe:
        def moved(recipe: Recipe, direction: int) -> Recipe | None:
            ridge = float(f"{recipe.ridge * 10 ** (1.5 * direction):.1e}")
            return recipe._replace(ridge=ridge) if 1e-15 < ridge < 10 else None

        return self.descended(recipe, moved)

    def lengthened(self, recipe: Recipe, ladder: tuple[int, ...]) -> Recipe:
        """Refined on those segment lengths that help."""
        for steps in ladder:
            recipe = min(recipe, recipe._replace(segments=(*recipe.segments, steps)), key=self.error)
        return recipe

    def candidate(self, kind: str, recipe: Recipe) -> Candidate:
        name = f"{kind} with {recipe.lags} lag{'s' * (recipe.lags > 1)}"
        return Candidate(name, self.fits.stepper(recipe), partial(_refit, recipe))


def _refit(recipe: Recipe, data: Trajectories) -> DelayMap:
    return Fits(data, _FINAL_ROWS, _FINAL_POINTS).stepper(recipe)


def _kept[K, V](store: dict[K, V], key: K, make: Callable[[], V]) -> V:
    if key not in store:
        store[key] = make()
    return store[key]
