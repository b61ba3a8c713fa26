"""A sparse vector field, started by a Kalman filter whose cost grows in step with the states."""

from functools import cached_property

import numpy as np
import scipy

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.ode.vector_field import VectorField
from dynamend.flowmap.stepper import Drive, History
from dynamend.store.schema import storable

_GROUP = 20  # states; a group's cost grows with their cube
_LOST = 6  # standard deviations of an innovation


@storable("sparse field")
class SparseField(VectorField):
    """Its `law` is a `SparseLaw`. The filter keeps covariances only within groups of linked states."""

    def tracked(self, history: History, process_noise: Floats) -> tuple[Floats, Floats]:
        """A block-diagonal extended Kalman filter. Its likelihood is that of innovations of one variance."""
        noise = np.maximum(self.noise, 1e-7 * self.spread) ** 2
        states = np.tile(self.mean, (len(history.times), 1))
        covariance = self._diagonal(np.broadcast_to(self.spread**2, states.shape))
        squares, rows = np.zeros(len(states)), history.states.swapaxes(0, 1)
        for number, row in enumerate(rows):
            if number:
                states, covariance = self._predicted(
                    states, covariance, history.drive(number - 1), process_noise
                )
            if number >= len(rows) // 2:
                squares += np.nansum(((row - states) / self.spread) ** 2, axis=1)
            states, covariance = self._updated(states, covariance, row, noise)
        return states, -np.log(squares + 1e-300)

    def _predicted(
        self, states: Floats, covariance: Floats, drive: Drive, process_noise: Floats
    ) -> tuple[Floats, Floats]:
        """P ← F P Fᵀ + Q, with F = exp(Δt ∂f/∂x). The error of partners in other groups adds to Q."""
        after = self.step(states, drive)
        after = np.where(np.abs(after - states) < 1e3 * self.spread, after, states)
        slopes = self.law.link_slopes(self.variables((states + after) / 2, drive, 0.5)).T * drive.dt
        (reader, partner), size = self.law.links, covariance.shape[-1]
        (group, row), (other, column) = (np.divmod(self._places[side], size) for side in (reader, partner))
        inside = group == other
        exponent = np.zeros_like(covariance)
        exponent[:, group[inside], row[inside], column[inside]] = slopes[:, inside]
        added = np.broadcast_to(process_noise**2, states.shape).copy()
        outside = slopes[:, ~inside] ** 2 * self._variances(covariance)[:, partner[~inside]]
        np.add.at(added, (slice(None), reader[~inside]), outside)
        transition = _exponential(exponent)
        return after, transition @ covariance @ transition.mT + self._diagonal(added)

    def _updated(
        self, states: Floats, covariance: Floats, row: Floats, noise: Floats
    ) -> tuple[Floats, Floats]:
        """K = P (P + R)⁻¹ over the measured states. One that has lost the track forgets its prediction."""
        seen, innovation = np.isfinite(row), np.nan_to_num(row - states)
        lost = innovation**2 > _LOST**2 * (self._variances(covariance) + noise)
        covariance = covariance + self._diagonal(lost * innovation**2 * _LOST**2)
        # With W = R^-½, and 0 where nothing was measured, K = P W (W P W + I)⁻¹ W.
        weight = self._grouped(seen / np.sqrt(noise))
        weighted = weight[..., None] * covariance
        gain = (np.linalg.inv(weighted * weight[..., None, :] + np.eye(weight.shape[-1])) @ weighted).mT
        change = np.matvec(gain, weight * self._grouped(innovation)).reshape(len(states), -1)
        covariance = covariance - gain @ weighted
        return states + change[:, self._places], (covariance + covariance.mT) / 2

    @cached_property
    def _places(self) -> Ints:
        """Each state's place in an order that keeps partners close (reverse Cuthill-McKee)."""
        links, count = self.law.links, len(self.spread)
        graph = scipy.sparse.csr_array((np.ones(len(links[0])), links), shape=(count, count))
        return np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(graph))

    def _grouped(self, values: Floats) -> Floats:
        """From (batch, state) to (batch, group, member), with zeros to fill up."""
        groups = -(-values.shape[1] // _GROUP)
        grouped = np.zeros((len(values), groups * -(-values.shape[1] // groups)))
        grouped[:, self._places] = values
        return grouped.reshape(len(values), groups, -1)

    def _diagonal(self, variances: Floats) -> Floats:
        grouped = self._grouped(variances)
        return grouped[..., None] * np.eye(grouped.shape[-1])

    def _variances(self, covariance: Floats) -> Floats:
        return np.einsum("bgii->bgi", covariance).reshape(len(covariance), -1)[:, self._places]


def _exponential(matrices: Floats) -> Floats:
    """exp(A) ≈ (I + A/4 + A²/32)⁴."""
    quarter = np.eye(matrices.shape[-1]) + matrices / 4 + matrices @ matrices / 32
    half = quarter @ quarter
    return half @ half
