"""Steppers that call the user's solver and add a term to its result."""

from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import Drive, History, Stepper
from dynamend.store.schema import storable

_FLOPS_PER_SECOND = 1e9


class Mended(Stepper):
    """`step = solved + term(states, solved, drive)`, where `solved` is the solver's step from `states`.

    Subclass this as a `storable` with a field `solver`. `term` calls only the array's own namespace, so that it
    can be trained and exported without the solver. Any clipping to bounds belongs in it.
    """

    solver: Solver

    def term(self, states: Any, solved: Any, drive: Drive) -> Any:
        raise NotImplementedError

    def step(self, hidden: Any, drive: Drive) -> Any:
        """On JAX arrays only if the solver is `traced`."""
        solve = self.solver if isinstance(hidden, np.ndarray) else self.solver.traced
        assert solve is not None
        solved = solve(hidden, drive)
        return solved + self.term(hidden, solved, drive)

    def init(self, history: History) -> Floats:
        return self.init_otherwise(history, np.zeros_like(self.solver.mean))

    def init_otherwise(self, history: History, offset: Floats) -> Floats:
        """The last row. A gap takes the model's own forecast from the rows before."""
        rows = history.states.swapaxes(0, 1)
        first = int(np.flatnonzero(np.isfinite(rows).all(axis=(1, 2))).max(initial=0))
        states = np.broadcast_to(self.solver.mean, rows[0].shape)
        for row in rows[first:][::-1]:
            states = np.where(np.isnan(row), states, row)
        states = states + offset * np.isnan(rows[first])
        for number in range(first, len(rows) - 1):
            row = rows[number + 1]
            states = np.where(np.isnan(row), self.step(states, history.drive(number)), row)
        return states

    @property
    def term_flops(self) -> float:
        return 0

    @property
    def arithmetic(self) -> tuple[float, float]:
        return 0, self.term_flops + _FLOPS_PER_SECOND * self.solver.nominal_seconds


@storable("solver alone")
class SolverAlone(Mended):
    solver: Solver
    noise: Floats
    process_noise: Floats

    @classmethod
    def of(cls, solver: Solver) -> SolverAlone:
        """With no ensemble: intervals are the held-out errors by lead."""
        return cls(solver, np.zeros(1), np.zeros(1))

    def term(self, states: Any, solved: Any, drive: Drive) -> Any:
        return 0 * solved
