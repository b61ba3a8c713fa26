"""The learners whose models a correction blends."""

from collections.abc import Callable
from dataclasses import dataclass

from dynamend.correction.models.bias import fit_bias
from dynamend.correction.models.dynamics import fit_dynamics
from dynamend.correction.models.kernel import fit_kernel_regression
from dynamend.correction.models.modal import fit_modal
from dynamend.correction.models.network import fit_network
from dynamend.correction.models.process import fit_process
from dynamend.correction.models.regression import fit_regression
from dynamend.correction.models.trees import fit_trees
from dynamend.correction.training import Fitted, Training

_FEW_ROWS, _MANY_ROWS = 400, 1500


@dataclass(frozen=True)
class Learner:
    """`fit` gives None if it finds nothing to add. It is called only where `needs` holds.

    `auto` also wants it to be `promising`. A `costly` one runs after the others, and not at quick effort. A `local`
    one reads predictors at each place, which is slow on a large run. One for `one_run` needs a fallback for others.
    """

    fit: Callable[[Training], Fitted | None]
    needs: Callable[[Training], bool] = lambda training: True
    promising: Callable[[Training], bool] = lambda training: True
    costly: bool = False
    local: bool = False
    one_run: bool = False


def _has_stations(training: Training) -> bool:
    return bool(len(training.stations))


def _has_records(training: Training) -> bool:
    return _has_stations(training) and training.every_fold.by_time


LEARNERS = {
    "bias": Learner(fit_bias, _has_stations),
    "modal": Learner(fit_modal, _has_records),
    "regression": Learner(fit_regression, local=True),
    "dynamics": Learner(fit_dynamics, _has_records, costly=True, one_run=True),
    "kernel": Learner(fit_kernel_regression, costly=True, local=True),
    "process": Learner(
        fit_process,
        promising=lambda training: len(training.sample) < _FEW_ROWS or not training.folds.by_time,
        costly=True,
        local=True,
    ),
    "trees": Learner(
        fit_trees, promising=lambda training: len(training.sample) >= _FEW_ROWS, costly=True, local=True
    ),
    "network": Learner(
        fit_network,
        needs=lambda training: bool(training.rows.wide.shape[1]),
        promising=lambda training: len(training.sample) >= _MANY_ROWS and any(training.inputs.offsets),
        costly=True,
        local=True,
    ),
}
