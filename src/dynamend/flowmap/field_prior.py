"""The user's equation for a field, integrated over one step so that it can serve as the solver."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dynamend.arrays import Floats
from dynamend.core.frame_layout import FrameLayout
from dynamend.errors import InputError
from dynamend.flowmap.parameters import Parameters, Unknowns, with_defaults
from dynamend.flowmap.prior import FORMS, Rate, bound, mismatch, missing, name_of
from dynamend.flowmap.solver import Solver
from dynamend.flowmap.stepper import repeat
from dynamend.numerics.legendre import legendre_step
from dynamend.numerics.runge_kutta import runge_kutta_step
from dynamend.store.schema import UNSTORED, storable

type Rows = tuple[Floats, Floats, Floats]  # (batch, state), (batch, input) and (batch, 1) times


@storable("field prior")
class FieldPrior:
    """A step is `substeps` of RK4 or, with `stages`, of RKL2. Inputs are held over it.

    The function takes a batch of frames along the `batch_axis`, if it has one.
    """

    name: str
    layouts: tuple[FrameLayout, FrameLayout]
    dt: float
    parameters: Parameters
    batch_axis: int | None = None
    substeps: int = 1
    stages: int = 0
    function: Callable[..., Any] | None = field(default=None, metadata=UNSTORED)

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        layouts: tuple[FrameLayout, FrameLayout],
        dt: float,
        unknowns: Unknowns,
        probes: Rows,
    ) -> FieldPrior:
        """Checked on a few recorded frames. Land is NaN unless that spoils wet cells, and then 0."""
        named = unknowns.named(function, name := name_of(function))
        prior = cls(name, layouts, dt, named, function=function)
        if not np.isfinite(prior.rates(*probes)).all():
            prior = replace(prior, layouts=(replace(layouts[0], land=0.0), replace(layouts[1], land=0.0)))
        if not np.isfinite(rates := prior.rates(*probes)).all():
            time = probes[2][np.isfinite(rates).all(axis=1).argmin(), 0]
            raise InputError(f"the prior {name} is not finite for the frame at time {time:g}. Mend it there.")
        found = with_defaults(named, function, lambda each: replace(prior, parameters=each).rates(*probes))
        axis = next((axis for axis in (0, -1) if prior._gives(rates, axis, probes)), None)
        return replace(prior, parameters=found, batch_axis=axis)

    def _gives(self, rates: Floats, axis: int, probes: Rows) -> bool:
        try:
            values = replace(self, batch_axis=axis).rates(*probes)
        except InputError:  # the function was not written for such batches
            return False
        return np.allclose(values, rates, 1e-10, 1e-10 * np.abs(rates).max())

    def restored(self, function: Callable[..., Any] | None, solver: Solver) -> Solver:
        """The `solver` that this prior was, once the function is checked. Without one it asks for it when called."""
        step = replace(self, function=function).step
        if function is None:
            return replace(solver, function=step)
        try:
            return solver.restored(step)
        except InputError as error:
            raise mismatch(self.name) from error

    @property
    def step(self) -> Callable[..., Any]:
        """As a solver's function, of rows."""

        def driven(x: Any, u: Any, t: Any) -> Any:
            return self.stepped(x, u, t)

        def free(x: Any, t: Any) -> Any:
            return self.stepped(x, x[..., :0], t)

        step = driven if self._has_inputs else free
        step.__name__ = self.name
        return step

    def stepped(self, states: Any, inputs: Any, time: Any) -> Any:
        length = self.dt / self.substeps

        def substep(done: Any, start: Any) -> Any:
            def rate(share: Any, rows: Any) -> Any:
                return self.rates(rows, inputs, time + (done + share) * length)

            if self.stages:
                return legendre_step(rate, start, length, self.stages, repeat)
            return runge_kutta_step(rate, start, length, 4)

        return repeat(substep, self.substeps, states)

    def rates(self, states: Any, inputs: Any, time: Any) -> Any:
        """Of one row, or of a batch."""
        if states.ndim == 1:
            return self._rates(states, inputs, time)
        if self.batch_axis is None:
            return np.array([self._rates(*row) for row in zip(states, inputs, time[:, 0], strict=True)])
        if self.batch_axis == 0:
            return self._rates(states, inputs, time.reshape(-1, *[1] * self.layouts[0].parts[0].ndim))
        return self._rates(states, inputs, time[:, 0], batch_last=True)

    def _rates(self, states: Any, inputs: Any, time: Any, batch_last: bool = False) -> Any:
        xp, layout, function = states.__array_namespace__(), self.layouts[0], self._bound
        frame, given = layout.frames(states), self.layouts[1].frames(inputs)
        try:
            with np.errstate(all="ignore"):
                if batch_last:
                    frame, given = np.moveaxis(frame, 0, -1), np.moveaxis(given, 0, -1)
                result = function(frame, given, time)
            parts = [xp.asarray(part, float) for part in (result if len(layout.parts) > 1 else [result])]
            parts = [np.moveaxis(part, -1, 0) for part in parts] if batch_last else parts
        except Exception as error:
            raise InputError(
                f"the prior {self.name} failed ({type(error).__name__}: {error}). {FORMS}"
            ) from error
        shapes = [part.shape for part in parts]
        if shapes != [states.shape[:-1] + shape for shape in layout.shapes]:
            got, own = (" and ".join(map(str, each)) for each in (shapes, layout.shapes))
            raise InputError(f"the prior {self.name} returns the shape {got} for a frame of {own}. {FORMS}")
        return layout.rows(parts)

    @property
    def _has_inputs(self) -> bool:
        return any(part.size for part in self.layouts[1].parts)

    @cached_property
    def _bound(self) -> Rate:
        if self.function is None:
            raise missing(self.name)
        return bound(self.function, self.parameters, self._has_inputs)
