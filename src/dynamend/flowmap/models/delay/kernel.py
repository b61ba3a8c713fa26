"""Kernel ridge regression on a delay window, whose length, width and ridge are chosen by free runs."""

from collections.abc import Iterator

from dynamend.flowmap.models.delay.recipe import Kernel, Recipe, Search
from dynamend.flowmap.task import Candidate, Task

_LAGS = (1, 2, 3, 6, 12, 24, 48)
_MOST_VARIABLES, _LEADERS = 150, 3
_SHORTEST, _LONGEST = 0.1, 10  # widths
_MEAN, _LINEAR = 1e3, 1e-4  # ridges that leave the mean, or a smooth linear model, beneath the bumps


def worth_trying(task: Task) -> bool:
    """Not where a driven record only repeats itself: learning that path by heart would pass for skill."""
    if not task.train.schema.regular or task.settings.effort == "quick":
        return False
    return not (task.train.schema.driven and any(fold.repeats_training for fold in task.folds()[:1]))


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("kernel")
    search, driven = Search(task), task.train.schema.driven
    if not (ladder := search.ladder(_LAGS, _MOST_VARIABLES)):
        return

    def usual_ridge(lags: int, kernel: Kernel) -> Recipe:
        # The ridge that suits single steps is too weak to keep a free run stable.
        recipe = search.likeliest(Recipe(lags, kernel=kernel))
        return recipe._replace(ridge=max(30 * recipe.ridge, 1e-10))

    def wider(recipe: Recipe, direction: int) -> Recipe | None:
        assert recipe.kernel
        kernel = recipe.kernel._replace(length=recipe.kernel.length * 2.0**direction)
        return usual_ridge(recipe.lags, kernel) if _SHORTEST < kernel.length < _LONGEST else None

    def longer(recipe: Recipe, direction: int) -> Recipe | None:
        assert recipe.kernel
        place = ladder.index(recipe.lags) + direction
        return usual_ridge(ladder[place], recipe.kernel) if 0 <= place < len(ladder) else None

    usual = Kernel(2, _LINEAR) if driven else Kernel(0.5, _MEAN)
    best = min((usual_ridge(lags, usual) for lags in ladder[::-2]), key=search.error)
    for moved in (wider, longer):
        best = search.descended(best, moved)
    search.with_best_ridge(best)
    for place, recipe in enumerate(dict.fromkeys(map(search.steadied, search.leaders(_LEADERS)))):
        # Under a ridge of 1 the bumps vanish, and the linear model has its own entry.
        if recipe.ridge < 1 or (task.alone and not place):
            segments = (8, 40) if not place else (40,) * driven
            yield search.candidate("kernel map", search.lengthened(recipe, segments))
