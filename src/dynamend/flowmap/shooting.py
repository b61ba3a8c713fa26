"""Multiple shooting: fit a stepper so that its free runs follow many short segments of the data.

Each segment's start is an unknown of its own, so a noisy row is never trusted. The starts are eliminated
from the Gauss-Newton equations segment by segment, which keeps the cost linear in the amount of data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.core.trajectories import Trajectories
from dynamend.flowmap.pairs import Pairs, S, drive_between, spread_out
from dynamend.flowmap.stepper import Drive
from dynamend.numerics.gauss_newton import damped_steps, levenberg_marquardt

_TANGENT_VALUES = 400_000  # in one batch of segments
_MOST_GROWTH = 1e5  # of an error in the start; beyond it the derivatives say nothing about a real step
_FAR = 30  # standard deviations; a segment that strays so far is held there, to keep the cost finite


@dataclass(frozen=True, eq=False)
class Segments:
    """`rows` (1 + step, segment) are stacked rows of `data`. A short segment repeats its last row."""

    data: Trajectories
    rows: Ints
    free: bool = True

    @classmethod
    def of(cls, data: Trajectories, steps: int, most_rows: int) -> "Segments":
        """Single steps start from the measured row. Longer segments tile the runs, from free starts."""
        if steps == 1:
            firsts = Pairs.of(data, most_rows).rows
            return cls(data, np.stack([firsts, firsts + 1]), free=False)
        ends = np.cumsum([len(run) for run in data.runs])
        edges = [
            np.linspace(end - len(run), end, -(-len(run) // (steps + 1)) + 1).round().astype(int)
            for run, end in zip(data.runs, ends, strict=True)
        ]
        firsts, stops = np.concatenate([e[:-1] for e in edges]), np.concatenate([e[1:] for e in edges])
        kept = spread_out(data, firsts, max(most_rows // (steps + 1), 1))
        return cls(data, np.minimum(firsts + np.arange((stops - firsts).max())[:, None], stops - 1)[:, kept])

    @cached_property
    def measured(self) -> Floats:
        """(1 + step, segment, state)."""
        repeats = np.diff(self.rows, axis=0, prepend=-1) == 0
        return np.where(repeats[..., None], np.nan, self.data.states[self.rows])

    @cached_property
    def drives(self) -> list[Drive]:
        return [drive_between(self.data, a, b) for a, b in zip(self.rows, self.rows[1:], strict=False)]

    @cached_property
    def freedom(self) -> Floats:
        """For each state, how many measurements are left once the starts are spent."""
        return np.maximum(np.isfinite(self.measured).sum(axis=(0, 1)) - self.rows.shape[1], 1)

    def held(self, states: Floats, row: int) -> Floats:
        near = self.data.interpolated[self.rows[row]]
        return np.fmax(np.fmin(states, near + _FAR * self.data.spread), near - _FAR * self.data.spread)


@dataclass(frozen=True, eq=False)
class Shot(Generic[S]):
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
    def begun(
        cls, stepper: S, segments: Segments, states: Floats | None = None, **options: float
    ) -> "Shot[S]":
        """`states` are estimates for all of the data's rows, to start from instead of the measurements."""
        states = segments.data.interpolated if states is None or not segments.free else states
        return cls(stepper, segments, states[segments.rows[0]], segments.data.spread, **options).reweighed()

    @cached_property
    def paths(self) -> Floats:
        path = [self.starts]
        with np.errstate(all="ignore"):
            for row, drive in enumerate(self.segments.drives, 1):
                path.append(self.segments.held(self.stepper.step(path[-1], drive), row))
        return np.stack(path)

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

    def reweighed(self) -> "Shot[S]":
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

    def improved(self, iterations: int, damping: float = 1e-6, tolerance: float = 1e-3) -> "Shot[S]":
        count = len(self.stepper.law.parameters)
        last: dict[str, Any] = {}

        def at(point: Floats) -> "Shot[S]":
            if last.get("point") is not point:
                stepper, starts = (
                    self.stepper.with_parameters(point[:count]),
                    point[count:].reshape(self.starts.shape),
                )
                last.update(point=point, shot=replace(self, stepper=stepper, starts=starts))
            return last["shot"]

        start = np.concatenate([self.stepper.law.parameters, self.starts.ravel()])
        last.update(point=start, shot=self)
        best, _ = levenberg_marquardt(
            lambda p: at(p).cost, lambda p: at(p).steps(), start, iterations, damping, tolerance
        )
        return at(best).reweighed()

    def settled(self, iterations: int) -> "Shot[S]":
        """Better starts for the same stepper. Each segment keeps its step only if it gains."""
        shot = self
        for _ in range(iterations):
            follow = shot._products(slice(None), parameters=0)[1]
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
        parameters, (segments, states) = self.stepper.law.parameters, self.starts.shape
        size = max(_TANGENT_VALUES // (states * (states + len(parameters))), 1)
        parts = [
            self._products(slice(first, first + size), len(parameters)) for first in range(0, segments, size)
        ]
        products, follow = (
            np.sum([part[0] for part in parts], axis=0),
            np.concatenate([part[1] for part in parts]),
        )
        normal = products[1:, 1:] + self.ridge * np.eye(len(parameters))
        return normal, products[1:, 0] + self.ridge * parameters, follow

    @np.errstate(all="ignore")
    def _products(self, batch: slice, parameters: int) -> tuple[Floats, Floats]:
        """[r J]ᵀ[r J] for a batch of segments. The tangents' columns are the start, r and the parameters."""
        residuals, paths = self.residuals[:, batch] / self.scatter, self.paths[:, batch]
        weights = np.nan_to_num((1 + (residuals / self.tail) ** 2) ** -0.5)
        strayed = np.nan_to_num(np.abs(self.residuals[:, batch]) / self.segments.data.spread).max(axis=2)
        count, states = paths.shape[1:]
        tangents: Floats = np.tile(np.eye(states, states + 1 + parameters), (count, 1, 1))
        ratios = self.segments.data.spread / self.segments.data.spread[:, None]
        own, shared = np.zeros_like(tangents), np.zeros((tangents.shape[2] - states,) * 2)
        for row in range(0 if self.segments.free else 1, len(paths)):
            if row:
                drive = Drive(*(part[batch] for part in self.segments.drives[row - 1]))
                carried = self.stepper.linearised(paths[row - 1], drive, tangents if parameters else None)[1]
                tangents = carried if parameters else carried @ tangents
                growth = (np.abs(tangents[..., :states]) * ratios).max(axis=(1, 2))
                tangents[
                    ~(
                        (strayed[row] < _FAR / 3)
                        & (growth < (_MOST_GROWTH if self.segments.free else _FAR * 3))
                    )
                ] = 0
            rows = tangents * (weights[row] / self.scatter)[..., None]
            rows[..., states] = np.nan_to_num(residuals[row]) * weights[row]
            flat = rows.reshape(-1, rows.shape[2])[:, states:]
            shared += flat.T @ flat
            if self.segments.free:
                own += rows[..., :states].mT @ rows
        # A weak pull towards the present start settles a state that a segment never shows.
        square, cross = np.split(own, [states], axis=2)
        square = square * (1 + 1e-12 * np.eye(states)) + np.diag(self.segments.data.spread**-2.0)
        follow = np.linalg.inv(square) @ cross
        if self.segments.free:
            shared -= cross.reshape(-1, cross.shape[2]).T @ follow.reshape(-1, cross.shape[2])
        return shared, follow
