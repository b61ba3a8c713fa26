"""The settings of a ridge regression on a delay window, and the fits that they give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.models.delay.delay_map import DelayMap
from dynamend.flowmap.models.delay.multistep import refined
from dynamend.flowmap.models.delay.ridge import DelayRidge, supported_lags
from dynamend.flowmap.task import Candidate, FoldErrors, Task

_ROWS, _POINTS = 3000, 350  # in a search
_FINAL_ROWS, _FINAL_POINTS = 12_000, 900
_CLEAR_GAIN = 0.97


class Kernel(NamedTuple):
    """The bumps' width, in standard deviations, and the ridge of the linear fit beneath them."""

    length: float
    linear_ridge: float


class Recipe(NamedTuple):
    """The fit of single steps is refined on free runs of each of `segments` steps in turn."""

    lags: int
    ridge: float = 0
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


class Search:
    """Steps that improve a recipe's error on the forward folds."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._fits: dict[Trajectories, Fits] = {}
        self._errors: dict[Recipe, FoldErrors] = {}
        self._longest = 1
        self._refits = cache(
            partial(Fits, rows=_FINAL_ROWS, points=_POINTS if task.train.schema.driven else _FINAL_POINTS)
        )

    def ladder(self, lags: Iterable[int], most_variables: int) -> list[int]:
        """The lags that the training rows support."""
        ladder = supported_lags(self.task.train, lags, most_variables)
        self._longest = max(ladder, default=1)
        return ladder

    def _fits_to(self, data: Trajectories) -> Fits:
        return _kept(self._fits, data, lambda: Fits(data))

    def _stepper(self, recipe: Recipe, data: Trajectories) -> DelayMap:
        return self._fits_to(data).stepper(recipe)

    def likeliest(self, recipe: Recipe) -> Recipe:
        """With the ridge that suits single steps."""
        return recipe._replace(
            ridge=self._fits_to(self.task.train).regression(recipe.lags, recipe.kernel).likeliest_ridge()
        )

    def error(self, recipe: Recipe) -> float:
        return self._on_folds(recipe).mean

    def _on_folds(self, recipe: Recipe) -> FoldErrors:
        fit = partial(self._stepper, recipe)
        return _kept(self._errors, recipe, lambda: self.task.cross_validated(fit, self._longest))

    def leaders(self, count: int) -> list[Recipe]:
        """The best of all that were tried."""
        return sorted(self._errors, key=self.error)[:count]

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
        """Refined on those segment lengths that help on the validation data."""
        for steps in ladder:
            longer = recipe._replace(segments=(*recipe.segments, steps))
            recipe = min(recipe, longer, key=self._validated)
        return recipe

    def candidate(self, kind: str, recipe: Recipe) -> Candidate:
        name = f"{kind} with {recipe.lags} lag{'s' * (recipe.lags > 1)}"
        name += f", width {recipe.kernel.length:g} and ridge {recipe.ridge:.0e}" if recipe.kernel else ""
        folds = None if self.task.settled else self._on_folds(recipe._replace(segments=()))
        return Candidate(
            name,
            self._stepper(recipe, self.task.train),
            lambda data: self._refits(data).stepper(recipe),
            folds=folds,
        )

    def steadied(self, recipe: Recipe) -> Recipe:
        """With a ridge that is strong enough for a free run of the whole record."""
        while recipe.ridge < 1e-3 and np.isinf(self.task.replay(self._stepper(recipe, self.task.train))):
            recipe = recipe._replace(ridge=float(f"{30 * recipe.ridge:.1e}"))
        return recipe

    def _validated(self, recipe: Recipe) -> float:
        return self.task.judge(self._stepper(recipe, self.task.train))


def _kept[K, V](store: dict[K, V], key: K, make: Callable[[], V]) -> V:
    if key not in store:
        store[key] = make()
    return store[key]
