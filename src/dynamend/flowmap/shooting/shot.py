"""A stepper of measured states as a problem of multiple shooting: its paths, with a robust loss."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.solver import Equations, GaussNewton, solved
from dynamend.flowmap.shooting.tangents import Linearisation


@dataclass(frozen=True, eq=False)
class Shot[S: Observed]:
    """A stepper and the segments' starts. `scatter` is each state's residual, which weighs it.

    Residuals beyond `tail` scatters count less and less, as in Cauchy's distribution. `ridge` is the
    precision of a Gaussian prior on the parameters.
    """

    stepper: S
    segments: Segments
    starts: Floats
    scatter: Floats
    ridge: float = 0.0
    tail: float = 10.0

    @classmethod
    def begun(cls, stepper: S, segments: Segments, states: Floats | None = None, **options: float) -> Shot[S]:
        """`states` are estimates for all of the data's rows, to start from instead of the measurements."""
        states = segments.data.interpolated if states is None or not segments.free else states
        return cls(stepper, segments, states[segments.rows[0]], segments.data.spread, **options).reweighed()

    @cached_property
    def paths(self) -> Floats:
        (lower, upper), paths = self.segments.limits, np.empty_like(self.segments.measured)
        paths[0] = self.starts
        with np.errstate(all="ignore"):
            for row, drive in enumerate(self.segments.drives, 1):
                np.fmax(
                    np.fmin(self.stepper.step(paths[row - 1], drive), upper[row]), lower[row], out=paths[row]
                )
        return paths

    @cached_property
    def residuals(self) -> Floats:
        return self.paths - self.segments.measured

    @cached_property
    def _costs(self) -> Floats:
        squares = np.nan_to_num(self.residuals / (self.tail * self.scatter)) ** 2
        return self.tail**2 * np.log1p(squares).sum(axis=(0, 2))

    @property
    def cost(self) -> float:
        return float(self._costs.sum() + self.ridge * np.sum(self.stepper.law.parameters**2))

    @property
    def states(self) -> Floats:
        """The data's rows, with the fitted paths where those follow the measurements."""
        states, rows = self.segments.data.interpolated.copy(), self.segments.rows
        followed = np.isfinite(self.segments.measured).any(axis=2) & ~(
            np.abs(self.residuals) > 4 * self.scatter
        ).any(axis=2)
        states[rows[followed]] = self.paths[followed]
        return states

    def reweighed(self) -> Shot[S]:
        """The scatter of the present residuals, with the worst of them capped."""
        sizes = np.abs(self.residuals if self.segments.free else self.residuals[1:]).reshape(
            -1, len(self.scatter)
        )
        cap = [
            3 * self.tail * np.quantile(c[np.isfinite(c)], 0.5) if np.isfinite(c).any() else 0
            for c in sizes.T
        ]
        scatter = np.sqrt(np.nansum(np.minimum(sizes, cap) ** 2, axis=0) / self.segments.freedom)
        relative = scatter / self.segments.data.spread
        # No state may outweigh the others so far that the equations lose them.
        floor = max(1e-3 * relative.max(), 1e-16) * self.segments.data.spread
        shot = replace(self, scatter=np.maximum(scatter, floor))
        shot.__dict__["paths"] = self.paths
        return shot

    def improved(self, iterations: int, damping: float = 1e-6, tolerance: float = 1e-3) -> Shot[S]:
        return solved(self, iterations, damping, tolerance).reweighed()

    def settled(self, iterations: int) -> Shot[S]:
        """Better starts for the same stepper. Each segment keeps its step only if it gains."""
        shot = self
        for _ in range(iterations * self.segments.free):
            follow = shot._linearised(np.empty(0)).eliminated().follow
            trial = replace(shot, starts=shot.starts - follow[..., 0])
            gains = (trial._costs < shot._costs)[:, None]
            better = replace(shot, starts=np.where(gains, trial.starts, shot.starts))
            better.__dict__["paths"] = np.where(gains, trial.paths, shot.paths)
            shot = better.reweighed()
        return shot

    def moved(self, parameters: Floats, starts: Floats) -> Shot[S]:
        stepper = self.stepper.with_parameters(self.stepper.law.parameters + parameters)
        return replace(
            self, stepper=stepper, starts=self.starts + starts if self.segments.free else self.starts
        )

    @cached_property
    def linearised(self) -> GaussNewton:
        return self._linearised(self.stepper.law.parameters)

    @cached_property
    def equations(self) -> Equations:
        return self.linearised.eliminated()

    def _linearised(self, parameters: Floats) -> GaussNewton:
        """For all of the `parameters` or for none."""
        linear = Linearisation(
            self.stepper, self.segments, self.paths, self.scatter, self.tail, len(parameters)
        )
        return GaussNewton(linear.products(), parameters, self.ridge, self.segments.data.spread**-2.0)
