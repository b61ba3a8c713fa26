"""A non-linear state-space model, for systems that are only partly measured."""

from collections.abc import Iterator

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.latent import stepper as _stepper  # noqa: F401  (a model file may hold its classes)
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Task

_FEWEST_ROWS = 60
# Nominal seconds of work.
_SEARCH, _SHORT_SEARCH, _FINISH = 35.0, 14.0, 8.0


def worth_trying(task: Task) -> bool:
    """When the past clearly helps, or when one state is all there is, something is likely to be hidden."""
    if not task.train.schema.regular or len(task.train) < _FEWEST_ROWS:
        return False
    others = min((error for name, error in task.errors.items() if name != "delay"), default=0)
    return len(task.train.schema.states) == 1 or task.errors.get("delay", others) < 0.9 * others


def propose(task: Task) -> Iterator[Candidate]:
    from dynamend.flowmap.latent.assembly import assembled
    from dynamend.flowmap.latent.folds import SHORT
    from dynamend.flowmap.latent.search import Search

    task.require_regular_steps("state-space")
    if len(task.train) < _FEWEST_ROWS:
        raise InputError(
            f"--method state-space needs about {_FEWEST_ROWS / 0.7:.0f} rows or more. Use --method delay."
        )
    seed = task.settings.seed
    best = Search(task.train, seed, _SHORT_SEARCH if len(task.train) < SHORT else _SEARCH).best()
    stepper, members = assembled(best.leaders, task.train, _FINISH)

    def refit(data: Trajectories) -> Stepper:
        # On a short record the rows that were held out may well change which shape is best.
        short = len(data) < SHORT
        fits = Search(data, seed, _SHORT_SEARCH).best(best.shape).leaders if short else members
        return assembled(fits, data, 2 * _FINISH)[0]

    yield Candidate(f"state-space model of {best.shape}", stepper, refit)
