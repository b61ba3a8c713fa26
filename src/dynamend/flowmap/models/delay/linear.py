"""The linear baseline: a regularised ARX model with long lags, refined on the error of free runs."""

from collections.abc import Iterator

from dynamend.flowmap.models.delay.recipe import Fits, Recipe, Search
from dynamend.flowmap.models.delay.ridge import supported_lags
from dynamend.flowmap.task import Candidate, Task

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_MOST_VARIABLES = 600
_CLEAR_GAIN = 0.93


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular


def propose(task: Task) -> Iterator[Candidate]:
    task.require_regular_steps("linear")
    search = Search(task, Fits(task.train))
    recipes = [
        Recipe(lags, search.fits.regression(lags).likeliest_ridge())
        for lags in supported_lags(task.train, _LAGS, _MOST_VARIABLES)
    ]
    if not recipes:
        return

    def cost(recipe: Recipe) -> float:
        # More lags ask for a longer history, so each doubling must be clearly better.
        return search.error(recipe) / _CLEAR_GAIN ** recipe.lags.bit_length()

    leaders = sorted(recipes, key=cost)[: task.settings.by_effort(1, 3, 5)]
    best = min((search.lengthened(search.with_best_ridge(each), (15,)) for each in leaders), key=cost)
    yield search.candidate(
        "linear model", search.lengthened(best, task.settings.by_effort((), (60, 250), (60, 250)))
    )
