"""The linear baseline: a regularised ARX model with long lags, refined on the error of free runs."""

from collections.abc import Iterator

from dynamend.flowmap.models.delay.recipe import Recipe, Search
from dynamend.flowmap.task import Candidate, Task

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_MOST_VARIABLES = 600
_CLEAR_GAIN = 0.95


def worth_trying(task: Task) -> bool:
    return task.train.schema.regular


def propose(task: Task) -> Iterator[Candidate]:
    """Beside a fit that leaves only noise it is there for comparison alone, and takes little work."""
    task.require_regular_steps("linear")
    search = Search(task)
    ladder = search.ladder(_LAGS[:1] if task.settled else _LAGS, _MOST_VARIABLES)
    recipes = [search.likeliest(Recipe(lags)) for lags in ladder]
    if task.settled:
        yield from (search.candidate("linear model", recipe) for recipe in recipes)
        return

    def cost(recipe: Recipe) -> float:
        # More lags ask for a longer history, so each doubling must be clearly better.
        return search.error(recipe) / _CLEAR_GAIN ** recipe.lags.bit_length()

    leaders = map(search.with_best_ridge, sorted(recipes, key=cost)[: task.settings.by_effort(1, 3, 5)])
    segments = task.settings.by_effort((15,), (15, 60, 250), (15, 60, 250))
    for place, recipe in enumerate(sorted(leaders, key=cost)):
        yield search.candidate("linear model", search.lengthened(recipe, (40,) if place else segments))
