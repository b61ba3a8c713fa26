"""The series on which the modal method regresses.

A linear response is a sum of exponential memories of the drivers. Where the dynamics are quadratic, products
of that first estimate with the simulation force the error in turn, and go through the same memories.
"""

import numpy as np

from dynamend.arrays import Bools, Floats
from dynamend.correction.features.inputs import Frames, Inputs
from dynamend.numerics.pod import triangle
from dynamend.store.schema import storable

type Labelled = tuple[Floats, list[list[str]]]


@storable("modal terms")
class ModalTerms:
    """Memories over `spans`, and the phases of `periods` that were found in the error.

    With `spin_up`, terms that die away after the start of the fitted run stand for its initial error. With
    `feedback`, which turns the linear terms into the leading modes of the error, their products are terms too.

    The first term is the constant `bias_scale`, so large that a station's bias is all but free of penalty. The
    `leading` modes of each source get every memory, and the others the two shortest. So many modes are also
    `seasonal`, and so many are `factors` of products.
    """

    spans: Floats
    periods: Floats
    spin_up: bool = False
    feedback: Floats | None = None
    bias_scale: float = 100.0
    leading: int = 6
    seasonal: int = 24
    factors: int = 5

    def __call__(self, inputs: Inputs, frames: Frames) -> Labelled:
        """(time, term), and each term's labels."""
        times, drivers, many = frames.times, frames.drivers, len(inputs.moving) > 6
        names = [
            ["~" * many + source.name, f"mode {int(np.log2(mode + 1))}"]
            for source, mode in inputs.driver_modes
        ]
        order, phases = np.array([mode for _, mode in inputs.driver_modes], int), inputs.phases(times)
        terms: list[Labelled] = [
            (np.full((len(times), 1), self.bias_scale), [[]]),
            (phases, [["phase"]] * phases.shape[1]),
        ]
        terms += self._with_memory(inputs, frames, "driver", (drivers, names), order < self.leading)
        seasonal = np.argsort(order, kind="stable")[: self.seasonal]
        for phase in phases.T[:2]:
            terms.append((drivers[:, seasonal] * phase[:, None], [["seasonal", *names[j]] for j in seasonal]))
        if self.spin_up:
            age = (times - inputs.start)[:, None]
            terms.append((np.exp(-age.clip(0) / self.spans) * (age >= 0), [["spin-up"]] * len(self.spans)))
        if self.feedback is not None:
            error = np.hstack([values for values, _ in terms]) @ self.feedback
            factors = np.c_[error, drivers[:, : min(inputs.ranks[0], self.factors)]]
            pairs = [(i, j) for i in range(error.shape[1]) for j in range(i, factors.shape[1])]
            products = np.stack([factors[:, i] * factors[:, j] for i, j in pairs], axis=1)
            labels = [["product", f"error {i}", f"factor {j}"] for i, j in pairs]
            terms += self._with_memory(
                inputs, frames, "product", (products, labels), np.ones(len(pairs), bool)
            )
        terms.append((inputs.phases(times, self.periods), [["period"]] * 2 * len(self.periods)))
        return np.hstack([values for values, _ in terms]), [label for _, labels in terms for label in labels]

    def _with_memory(
        self, inputs: Inputs, frames: Frames, kind: str, series: Labelled, leading: Bools
    ) -> list[Labelled]:
        values, labels = series
        past = frames.memory.smooth(
            f"modal {kind}", frames.times, values, self.spans, inputs.target.persistence
        )
        found = [(values, [[*label, f"{kind} now"] for label in labels])]
        for k in range(len(self.spans)):
            kept = np.flatnonzero(leading | (k < 2))
            found.append((past[:, k, kept], [[*labels[j], f"{kind} memory {k}"] for j in kept]))
        return found


@storable("novelty taper")
class NoveltyTaper:
    """Fades all but the bias where terms are far beyond their `peaks` and the correction is larger than it ever was.

    A combination of terms that hardly moved in training can be huge in a new regime, although each driver is inside
    its range. `response` turns terms into a vector whose length is the correction's size, at most 1 in training.
    The taper begins at `strange` times the peaks and `large` times that size.
    """

    peaks: Floats
    response: Floats
    strange: float = 5.0
    large: float = 1.2

    @classmethod
    def of(cls, series: Floats, coefficients: Floats) -> NoveltyTaper:
        response = triangle(coefficients[:, 1:]).T
        largest = np.linalg.norm(series[:, 1:] @ response, axis=1).max()
        return cls(np.abs(series[:, 1:]).max(axis=0), response / (largest + 1e-300))

    def __call__(self, series: Floats, early: Bools) -> Floats:
        """At `early` times, before the observed period, a run may be spinning up: strange terms alone are enough."""
        terms = series[:, 1:]
        strange = np.linalg.norm(terms / self.peaks, axis=1) / np.sqrt(max(len(self.peaks), 1))
        size = np.where(early, np.inf, np.linalg.norm(terms @ self.response, axis=1))
        excess = (np.minimum(strange / self.strange, size / self.large) - 1).clip(0)
        return np.c_[series[:, 0], terms * np.exp(-((2 * excess) ** 2))[:, None]]
