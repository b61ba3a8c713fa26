"""A non-linear state-space model, for systems that are only partly measured."""

from collections.abc import Callable, Iterator

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.state_space import stepper as _stepper  # noqa: F401  (a model file may hold its classes)
from dynamend.flowmap.projection import Projection
from dynamend.flowmap.stepper import Stepper
from dynamend.flowmap.task import Candidate, Task

_FEWEST_ROWS, _MOST_STATES = 60, 12
_POOR = 0.1  # a validation error
# Nominal seconds of work.
_SEARCH, _SHORT_SEARCH, _FINISH = 32.0, 11.0, 8.0


def worth_trying(task: Task) -> bool:
    """When the past clearly helps, or a rig is still forecast poorly, something is likely to be hidden."""
    if not task.train.schema.regular or len(task.train) < _FEWEST_ROWS:
        return False
    others = min(task.errors.values(), default=0)
    schema = task.train.schema
    is_rig = len(schema.states) == 1 or schema.driven
    if not is_rig and task.errors and task.settings.effort == "quick":
        return False
    poor = is_rig and (others > _POOR or not task.errors)
    return len(schema.states) <= _MOST_STATES and (poor or task.points_to_hidden_states(0.8))


def propose(task: Task) -> Iterator[Candidate]:
    from dynamend.flowmap.models.state_space.assembly import assembled
    from dynamend.flowmap.models.state_space.folds import SHORT
    from dynamend.flowmap.models.state_space.search import Search

    task.require_regular_steps("state-space")
    if len(task.train) < _FEWEST_ROWS:
        raise InputError(
            f"--method state-space needs about {_FEWEST_ROWS / 0.7:.0f} rows or more. Use --method delay."
        )
    if len(task.train.schema.states) > _MOST_STATES:
        raise InputError(f"--method state-space takes up to {_MOST_STATES} states. Choose some with --state.")
    short, share, seed = len(task.train) < SHORT, task.settings.share, task.settings.seed
    projection = Projection.of(task.train)
    train = projection.narrowed(task.train)
    search = Search(train, seed, share * (_SHORT_SEARCH if short else _SEARCH))
    best = search.best()
    stepper, members = assembled(search.leaders(best), train, share * _FINISH)

    def refit(data: Trajectories) -> Stepper:
        if not short or task.settings.effort == "quick":
            return assembled(members, data, 2 * share * _FINISH)[0]
        # The rows that were held out may well change which shapes are best.
        again = Search(data, seed, share * _SHORT_SEARCH)
        return assembled(again.leaders(again.best(best.shape)), data, share * _FINISH)[0]

    def candidate(name: str, found: Stepper, again: Callable[[Trajectories], Stepper]) -> Candidate:
        return Candidate(
            name, projection.widened(found), lambda data: projection.widened(again(projection.narrowed(data)))
        )

    yield candidate("state-space model" + f" of {best.shape}" * (not short), stepper, refit)
    linear = [
        trial
        for trial in search.trials.values()
        if trial.shape.family == "linear" and trial.error < 2 * best.error
    ]
    if linear and search.driven and best.shape.family != "linear":
        plain = min(linear, key=lambda trial: trial.error)
        subspace, fits = assembled([[ranked[0] for ranked in plain.fits]], train, share * _FINISH)
        yield candidate(
            f"subspace model of order {plain.shape.order}",
            subspace,
            lambda data: assembled(fits, data, share * _FINISH)[0],
        )
