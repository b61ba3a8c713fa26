"""Multiple shooting: fit a stepper so that its free runs follow many short segments of the data.

Each segment's start is an unknown of its own, so a noisy row is never trusted. The starts are eliminated
from the Gauss-Newton equations segment by segment, which keeps the cost linear in the amount of data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.observed import Observed
from dynamend.flowmap.shooting.segments import Segments
from dynamend.flowmap.shooting.tangents import Linearisation
from dynamend.numerics.gauss_newton import damped_steps, levenberg_marquardt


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
        count = len(self.stepper.law.parameters)
        last: dict[str, Any] = {}

        def at(point: Floats) -> Shot[S]:
            if last.get("point") is not point:
                stepper = self.stepper.with_parameters(point[:count])
                starts = point[count:].reshape(self.starts.shape)
                last.update(point=point, shot=replace(self, stepper=stepper, starts=starts))
            return last["shot"]

        start = np.concatenate([self.stepper.law.parameters, self.starts.ravel()])
        last.update(point=start, shot=self)
        best, _ = levenberg_marquardt(
            lambda p: at(p).cost, lambda p: at(p).steps(), start, iterations, damping, tolerance
        )
        return at(best).reweighed()

    def settled(self, iterations: int) -> Shot[S]:
        """Better starts for the same stepper. Each segment keeps its step only if it gains."""
        shot = self
        for _ in range(iterations):
            follow = shot._products(parameters=False)[1]
            trial = replace(shot, starts=shot.starts - follow[..., 0])
            gains = (trial._costs < shot._costs)[:, None]
            better = replace(shot, starts=np.where(gains, trial.starts, shot.starts))
            better.__dict__["paths"] = np.where(gains, trial.paths, shot.paths)
            shot = better.reweighed()
        return shot

    def steps(self) -> Callable[[float], Floats]:
        normal, gradient, follow = self.equations
        diagonal = np.diag(normal)
        solve = damped_steps(normal, gradient, diagonal + np.median(diagonal))

        def step(damping: float) -> Floats:
            change = solve(damping)
            return np.concatenate(
                [change, -(follow[..., 0] / (1 + damping) + follow[..., 1:] @ change).ravel()]
            )

        return step

    @cached_property
    def equations(self) -> tuple[Floats, Floats, Floats]:
        """The parameters' JᵀJ and Jᵀr with the starts eliminated, and how the starts follow a step."""
        parameters, (products, follow) = self.stepper.law.parameters, self._products(parameters=True)
        normal = products[1:, 1:] + self.ridge * np.eye(len(parameters))
        return normal, products[1:, 0] + self.ridge * parameters, follow

    def _products(self, parameters: bool) -> tuple[Floats, Floats]:
        return Linearisation(
            self.stepper, self.segments, self.paths, self.scatter, self.tail, parameters
        ).products()
