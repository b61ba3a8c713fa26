"""A vector field that is a small network, fitted by multiple shooting, for what no formula describes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dynamend.core.trajectories import Trajectories
from dynamend.errors import InputError
from dynamend.flowmap.models.ode import field_fitting as fitting
from dynamend.flowmap.models.ode.closure import is_closed
from dynamend.flowmap.models.ode.equation import Equation
from dynamend.flowmap.models.ode.field_fitting import FieldData
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.models.polynomial import networks
from dynamend.flowmap.models.polynomial.regression import Coordinates
from dynamend.flowmap.pairs import stepper_for
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.shot import Shot
from dynamend.flowmap.task import Candidate, Task

MOST_STATES = 10
# Nominal seconds of work.
_FIRST_GUESS, _PAIRS, _RUNG, _REFIT = 4.0, 16.0, 5.5, 5.5
_GUESS_ROWS, _PAIR_ROWS, _RUNG_VALUES = 2500, 2500, 32_000
_RUNGS, _FEWEST_VALUES = 3, 300
_INTEGRATORS = 4


def worth_trying(task: Task) -> bool:
    if task.train.states.size < _FEWEST_VALUES or task.train.uneven:
        return False
    errors = task.errors
    # A formula that leaves polynomial maps so far behind has found the true form.
    found = errors.get("field", 1) < min(0.03 * errors.get("basis", 0), 0.005)
    if found or min(errors.values(), default=1) < networks.BEST_ERROR:
        return False
    if len(task.train.schema.states) > MOST_STATES or task.points_to_hidden_states(margin=0.03):
        return False
    return bool(task.prior) or is_closed(FieldData(task.train))


def propose(task: Task) -> Iterator[Candidate]:
    view, share = FieldData(task.train), task.settings.share
    guess = _first_guess(task, view)
    widths = "-".join(str(len(bias)) for _, bias in guess.law.regression.layers[:-1])
    name = f"{'prior plus a network' if task.prior else 'neural vector field'} ({widths})"
    best: tuple[float, Candidate] | None = None
    for shot in _fits(guess, view, share):
        candidate = Candidate(name, fitting.finished(shot, task.train), partial(_refit, shot, view, share))
        error = task.judge(candidate.stepper)
        if best and error > best[0] and not fitting.is_noise(shot):
            break
        best = error, candidate
        if not task.alone and task.errors.get("delay", np.inf) < 0.5 * error:
            break
    if best:
        yield best[1]


def _first_guess(task: Task, view: FieldData) -> VectorField:
    """A network that matches the rates: the measured ones or, with coarse steps, the best equation's."""
    ramp, variables, rates = view.rates(_GUESS_ROWS)
    known = task.best.get("prior" if task.prior else "field")
    known = known if isinstance(known, VectorField) else None
    if view.pace.coarse and known:
        variables = fitting.passed_through(known, view.data, _GUESS_ROWS)
        ramp, rates = known.ramp, known.law(variables)
    coordinates = Coordinates.spanning(variables[:, :-1], view.data.schema.periods)
    widths = task.settings.widths or networks.default_widths(
        len(coordinates), rates.shape[1], len(view.data), task.settings.effort
    )
    if (
        count := networks.parameter_count(len(coordinates), widths, rates.shape[1])
    ) > networks.MOST_PARAMETERS:
        raise InputError(
            f"a neural vector field may have {networks.MOST_PARAMETERS:,} weights, and this one has"
            f" {count:,}. Lower --widths, or use --method network."
        )
    # The equation's prior and forces are kept, and the network takes the place of its polynomial.
    law = known.law if known else None
    if law and law.regression.degree > 1:
        law = law.without_bends()  # these only patched a polynomial that did not fit
    rest = law(variables) - law.regression(variables) if law else 0
    network = networks.trained_network(
        coordinates, variables, rates - rest, widths, task.settings.seed, task.settings.share * _FIRST_GUESS
    )
    return stepper_for(
        VectorField,
        law.around(network) if law else Equation.of(network),
        view.data,
        ramp=ramp,
        substeps=1 + 3 * view.pace.coarse,
    )


def _fits(guess: VectorField, view: FieldData, share: float) -> Iterator[Shot[VectorField]]:
    lengths = list(view.pace.lengths(view.data))[: _RUNGS + 1]
    if view.by_pairs:
        rows = _PAIR_ROWS // (2 if view.pace.coarse else 1)
        shot = Shot.begun(guess, Segments.of(view.data, 1, rows), ridge=0.1 * networks.RIDGE, tail=30)
        for part in (0.25, 0.75):
            shot = networks.within(fitting.with_integrator(shot, _INTEGRATORS), part * share * _PAIRS)
        yield shot
        lengths = lengths[1:2]
    else:
        shot = Shot.begun(
            guess, Segments.of(view.data, lengths[0], _rung_rows(guess) // 2), ridge=networks.RIDGE
        )
        shot = networks.within(fitting.with_integrator(shot.settled(2), 2), share * _RUNG)
        yield shot
        lengths = lengths[1:_RUNGS]
    for steps in lengths:
        shot = networks.within(fitting.lengthened(shot, steps, _rung_rows(shot.stepper)), share * _RUNG)
        yield shot


def _rung_rows(stepper: VectorField) -> int:
    return _RUNG_VALUES // (len(stepper.spread) * stepper.substeps)


def _refit(shot: Shot[VectorField], view: FieldData, share: float, data: Trajectories) -> VectorField:
    steps = len(shot.segments.drives)
    rows = 2 * (_rung_rows(shot.stepper) if shot.segments.free else shot.segments.rows.shape[1])
    return fitting.finished(
        networks.within(view.moved(shot, data, steps, rows), share * _REFIT, damping=1e-7), data
    )
