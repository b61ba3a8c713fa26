"""Several state-space models run side by side, each started by a Kalman filter."""

from typing import Any

import numpy as np
import scipy

from dynamend.arrays import Floats
from dynamend.flowmap.models.state_space.dynamics import Dynamics, Response
from dynamend.flowmap.models.state_space.record import Scaling
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.numerics import kalman
from dynamend.store.schema import storable

_SETTLING_ROWS = 10


@storable("state-space stepper")
class StateSpaceStepper(Stepper):
    """`anchors` (anchor, member, order) and their covariances `scatters` tile the training data's states.

    `misfit` (member, output) is the variance of a reading about the model and `drift` (member, order) that of
    a step, both in standard units.
    """

    members: Dynamics
    scaling: Scaling
    anchors: Floats
    scatters: Floats
    misfit: Floats
    drift: Floats

    @property
    def history_rows(self) -> int:
        return 200

    @property
    def noise(self) -> Floats:
        return np.sqrt(self.misfit.mean(axis=0)) * self.scaling.output_spread

    @property
    def process_noise(self) -> Floats:
        return np.sqrt(self.drift).ravel()

    @property
    def history_needed(self) -> int:
        return -(-self.drift.shape[1] // self.misfit.shape[1])

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 90, 4.0 * (self.members.inner.size + self.members.outer.size) + 80 * self.members.kinds.size

    def init(self, history: History) -> Floats:
        states = self.filtered(self.scaling.outputs(history.states), self.scaling.inputs(history.inputs))
        return states.swapaxes(0, 1).reshape(len(history.times), -1)

    def step(self, hidden: Any, drive: Drive) -> Any:
        return self._respond(hidden, drive.before).after.swapaxes(0, 1).reshape(hidden.shape)

    def observe(self, hidden: Any, inputs: Any) -> Any:
        xp, count = hidden.__array_namespace__(), len(self.drift)
        outputs = xp.clip(self._respond(hidden, inputs).outputs, *self.scaling.rails)
        if count > 2:  # without the two extremes, so that one stray member does no harm
            mean = (outputs.sum(axis=0) - outputs.max(axis=0) - outputs.min(axis=0)) / (count - 2)
        else:
            mean = outputs.sum(axis=0) / count
        return mean * self.scaling.output_spread + self.scaling.output_centre

    def _respond(self, hidden: Any, inputs: Any) -> Response:
        states = hidden.reshape(len(hidden), *self.drift.shape).swapaxes(0, 1)
        return Response(self.members, states, self.scaling.inputs(inputs))

    @np.errstate(all="ignore")
    def filtered(self, outputs: Floats, inputs: Floats) -> Floats:
        """(member, batch, order) states at the last of the (batch, row, column) rows, all in standard units.

        One filter sets out from each anchor, since a non-linear one can lock on to the wrong branch. After a
        few rows they merge, weighted by how well they explained the readings.
        """
        batch, rows, _ = outputs.shape
        mean = np.repeat(self.anchors[:, :, None], batch, axis=2)
        covariance = np.repeat(self.scatters[:, :, None], batch, axis=2)
        evidence = np.zeros(mean.shape[:-1])
        readings = np.cumsum(np.isfinite(outputs).any(axis=2), axis=1)
        for row in range(rows):
            # The first readings are linearised far from the truth, so they are trusted less.
            doubt = 0.01 * 0.3 ** readings[:, row, None] * (row < rows - 1)
            mean, covariance, likelihood = self._update(
                mean, covariance, outputs[:, row], inputs[:, row], doubt
            )
            evidence = evidence + likelihood
            if len(mean) > 1 and (row == rows - 1 or readings[:, row].min() >= _SETTLING_ROWS):
                mean, covariance = _merged(mean, covariance, evidence)
            if row < rows - 1:
                mean, covariance = self._advance(mean, covariance, inputs[:, row])
        return mean[0]

    def _update(
        self, mean: Floats, covariance: Floats, outputs: Floats, inputs: Floats, doubt: Floats
    ) -> tuple[Floats, Floats, Floats]:
        here = Response(self.members, mean, inputs)
        predicted, slope = here.outputs, here.output_slopes()
        surprise = np.where(self.scaling.informative(predicted, outputs), outputs - predicted, np.nan)
        return kalman.update(mean, covariance, surprise, slope, self.misfit[:, None] + doubt)

    def _advance(self, mean: Floats, covariance: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        mean, slope, _ = Response(self.members, mean, inputs).step_slopes()
        return mean, kalman.propagate(covariance, slope, self.drift[:, None])


def _merged(means: Floats, covariances: Floats, evidence: Floats) -> tuple[Floats, Floats]:
    """The one Gaussian with the moments of the mixture along the first axis."""
    weights = scipy.special.softmax(np.nan_to_num(evidence, nan=-1e300), axis=0)[..., None]
    means, covariances = np.nan_to_num(means), np.nan_to_num(covariances)
    mean = (weights * means).sum(axis=0, keepdims=True)
    scatter = (means - mean)[..., None] * (means - mean)[..., None, :]
    return mean, (weights[..., None] * (covariances + scatter)).sum(axis=0, keepdims=True)
