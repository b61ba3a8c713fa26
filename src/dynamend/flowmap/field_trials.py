"""The held-out ensembles on which a field's intervals are calibrated, within a fixed amount of work.

Many short forecasts show how errors start, and a few long ones where they end.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dynamend.core.gridded import GriddedTrajectories
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.ensemble import Ensemble, ensemble_on, matched_gain
from dynamend.flowmap.held_out import Part, Windows
from dynamend.flowmap.models.grid.field_states import error_exponent
from dynamend.flowmap.models.grid.field_stepper import FieldStepper
from dynamend.flowmap.stepper import Stepper

FIELD_MEMBERS = 8  # each cell's spread is rough, but there are many cells
_FLOPS = 8e9  # for each of the two
_SHORT_STEPS = 12
_SHORT_WINDOWS, _LONG_WINDOWS = (8, 32), (2, 24)


def with_spread(stepper: Stepper, parts: Iterable[Part], train: Trajectories) -> Stepper:
    """With the way in which its error grows with activity, if its members follow that."""
    held = train.with_runs(run[part.history - 1 :] for part in parts for run in part.runs)
    if not (isinstance(stepper, FieldStepper) and isinstance(held, GriddedTrajectories)):
        return stepper
    return replace(stepper, exponent=error_exponent(stepper, held))


def field_trials(
    stepper: Stepper, validation: Part, test: Part, train: Trajectories, longest: int, share: float
) -> tuple[float, list[tuple[Windows, Ensemble]]]:
    """The gain of the members' drift, and ensembles on the validation data, then long and short on the test data."""
    members = FIELD_MEMBERS * bool(stepper.process_noise.any())
    steps = share * _FLOPS / ((1 + members) * max(stepper.arithmetic[1], 1e4))
    filtered = 3 * stepper.history_rows * bool(stepper.noise.any())  # the steps that a start is worth
    fewest, most = _SHORT_WINDOWS
    count = int(np.clip(steps / (_SHORT_STEPS + filtered), fewest / (1 + bool(filtered)), most))
    short = Windows.over(
        validation, train, count, int(np.clip(steps / count - filtered, _SHORT_STEPS, longest))
    )
    length = min(longest, max(map(len, test.runs)))
    long = Windows.over(test, train, int(np.clip(steps / (length + filtered), *_LONG_WINDOWS)), longest)
    later = Windows.over(test, train, count, _SHORT_STEPS)
    # A filter has found the size of its own error already.
    gain = (
        1
        if filtered
        else matched_gain(stepper, Windows.over(validation, train, max(count // 3, 2), _SHORT_STEPS), members)
    )
    return gain, [
        (windows, ensemble_on(stepper, windows, gain, members=members)) for windows in (short, long, later)
    ]
