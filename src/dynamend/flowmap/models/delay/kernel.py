"""Kernel ridge regression on a delay window, whose length, width and ridge are chosen by free runs."""

from collections.abc import Iterator

from dynamend.flowmap.models.delay.recipe import Fits, Kernel, Recipe, Search
from dynamend.flowmap.models.delay.ridge import supported_lags
from dynamend.flowmap.task import Candidate, Task

_LAGS = (1, 2, 3, 6, 12, 24, 48)
_MOST_VARIABLES = 150
_POOR = 0.1  # a validation error
_SHORTEST, _LONGEST = 0.1, 10  # widths
_MEAN, _LINEAR = 1e3, 1e-4  # ridges that leave the mean, or a smooth linear model, beneath the bumps


def worth_trying(task: Task) -> bool:
    """Not where a model of the present state alone leads, with a small error."""
    best = min(task.best.values(), key=task.handicapped, default=None)
    served = best is not None and best.history_needed == 1 and task.judge(best) < _POOR
    return task.train.schema.regular and task.settings.effort != "quick" and not served


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("kernel")
    search = Search(task, Fits(task.train))
    if not (ladder := supported_lags(task.train, _LAGS, _MOST_VARIABLES)):
        return

    def tuned(lags: int, kernel: Kernel) -> Recipe:
        # The ridge that suits single steps is too weak to keep a free run stable.
        ridge = 30 * search.fits.regression(lags, kernel).likeliest_ridge()
        return search.with_best_ridge(Recipe(lags, max(ridge, 1e-10), kernel))

    def wider(recipe: Recipe, direction: int) -> Recipe | None:
        assert recipe.kernel
        kernel = recipe.kernel._replace(length=recipe.kernel.length * 2.0**direction)
        return tuned(recipe.lags, kernel) if _SHORTEST < kernel.length < _LONGEST else None

    def longer(recipe: Recipe, direction: int) -> Recipe | None:
        assert recipe.kernel
        place = ladder.index(recipe.lags) + direction
        return tuned(ladder[place], recipe.kernel) if 0 <= place < len(ladder) else None

    usual = Kernel(1, _LINEAR if task.train.schema.driven else _MEAN)
    best = min((tuned(lags, usual) for lags in ladder[::-2]), key=search.error)
    for moved in (wider, longer):
        best = search.descended(best, moved)
    yield search.candidate("kernel map", search.lengthened(best, (8, 40)))
