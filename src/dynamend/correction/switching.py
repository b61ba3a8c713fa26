"""Going over to the correction for other runs, from the frame at which a run departs from the fitted one."""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.elsewhere import Elsewhere
from dynamend.correction.inputs import Frames
from dynamend.correction.kriged import Added
from dynamend.correction.landscape import Places
from dynamend.correction.model import Correction, Estimate, Placed
from dynamend.correction.probe import Rows
from dynamend.progress import log


def placed_at(model: Correction, places: Places) -> Placed:
    return _Switching(model, places, model.elsewhere) if model.elsewhere else Placed(model, places)


class _Switching(Placed):
    """Times before the first observation go to the other correction too: a decay cannot be run backwards."""

    def __init__(self, model: Correction, places: Places, elsewhere: Elsewhere) -> None:
        super().__init__(model, places)
        self.elsewhere, self.other = elsewhere, Placed(elsewhere.correction, places)
        self.departed: Bools = np.zeros(1, bool)

    def advance(self, frames: Frames) -> None:
        super().advance(frames)
        self.other.advance(frames.part("other runs"))
        inputs, known = self.model.inputs, self.departed[-1]
        self.departed = self.elsewhere.departed(inputs, frames)
        if self.departed[-1] and not known:
            log.warning(
                "%s: this run does not carry on from the one that was fitted, %.4g steps after that one's first "
                "observation. From there the correction relies on the simulation and its predictors alone.",
                inputs.variable,
                (frames.times[self.departed.argmax()] - inputs.start) / inputs.step,
            )

    def residuals(self, rows: Rows, error: Floats) -> Floats:
        away = self._away(rows)[:, None]
        return np.where(away, self.other.residuals(rows, error), super().residuals(rows, error))

    def estimate(self, rows: Rows, simulated: Floats, added: Added | None) -> Estimate:
        away = self._away(rows)
        if away.all():
            return self.other.estimate(rows, simulated, added)
        own = super().estimate(rows, simulated, added)
        return (
            Estimate(*np.where(away, self.other.estimate(rows, simulated, added), own)) if away.any() else own
        )

    def _away(self, rows: Rows) -> Bools:
        return self.departed[rows.frame + (rows.share > 0)] | (rows.times < self.model.inputs.start)
