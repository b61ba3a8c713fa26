"""A polynomial partial differential equation, integrated over one step."""

from collections.abc import Callable
from functools import cache, cached_property
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from dynamend.arrays import Floats, Ints
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.lattice import Difference
from dynamend.flowmap.stepper import Drive, repeat
from dynamend.numerics.exponential_rk import ExponentialRK4
from dynamend.store.schema import storable

type Differenced = Callable[[Any, Difference, int], Any]

_SLOPE = Difference(1, 0)


@storable("pde library")
class Library:
    """The features at each site: the channels, their `differences` along each axis, and their products up to `degree`.

    The channels and the first `nonlinear` differences are the factors, which are also multiplied in pairs.
    With `potential`, so is the gradient of each state's inverse Laplacian, which for a vorticity is the velocity.
    """

    channels: Channels
    differences: tuple[tuple[int, int], ...]
    nonlinear: int = 0
    potential: bool = False
    degree: int = 2

    def factors(self, values: Any, differenced: Differenced) -> Any:
        lattice = self.channels.lattice
        blocks = [values, *self._along_axes(values, self.differences[: self.nonlinear], differenced)]
        if self.potential:
            stream = lattice.potential(values[: self.channels.variables])
            blocks += [differenced(stream, _SLOPE, axis) for axis in lattice.axes]
        return values.__array_namespace__().concatenate(blocks)

    def others(self, values: Any, limited: Any, differenced: Differenced) -> list[Any]:
        """The features that are no factors. Powers are those of the `limited` channels."""
        blocks = self._along_axes(values, self.differences[self.nonlinear :], differenced)
        for first, second in combinations(self.channels.lattice.axes, 2):
            if self.differences[-1][0] >= 4:  # as in ∇⁴
                curvature = Difference(*self.differences[1])
                blocks.append(differenced(differenced(values, curvature, first), curvature, second))
        for degree in range(3, self.degree + 1):
            first, *rest = picks(len(values), degree)
            blocks.append(limited[first])
            for more in rest:
                blocks[-1] = blocks[-1] * limited[more]
        return blocks

    def _along_axes(
        self, values: Any, differences: tuple[tuple[int, int], ...], differenced: Differenced
    ) -> list[Any]:
        axes = self.channels.lattice.axes
        return [differenced(values, Difference(*each), axis) for each in differences for axis in axes]

    @cached_property
    def responses(self) -> Floats:
        """(feature, variable, mode): how each feature but the constant answers in phase to a faint wave of a state."""
        lattice = self.channels.lattice
        waves = np.eye(len(self.channels.centre), self.channels.variables)[..., None] * np.ones(lattice.size)
        others = self.others(waves, 0 * waves, lattice.response)
        return np.concatenate([self.factors(waves, lattice.response), *others])


@cache
def picks(count: int, degree: int) -> Ints:
    """(degree, product): the factors of each product."""
    return np.array(list(combinations_with_replacement(range(count), degree))).T


def with_pairs(features: Any, factors: Any) -> Any:
    """Every term: the features, and the products of two factors."""
    first, second = picks(len(factors), 2)
    return features.__array_namespace__().concatenate([features, factors[first] * factors[second]])


@cache
def _triangle(count: int) -> Floats:
    """(pair, factor × factor): puts the pairs' weights into a bilinear form."""
    first, second = picks(count, 2)
    return np.eye(count**2, dtype=np.float32)[first * count + second]


@storable("pde term")
class PdeTerm:
    """∂x/∂t = forcing · source + linear · features + quadratic · pairs of factors, by exponential RK4 in `substeps`.

    `forcing` picks features that are the same at all sites, for the patterns `source` (variable, forcing, site).
    In products, factors stop at `limits`, so that nothing blows up in finite time. The sites `special` add weights
    of their `own` (variable, term, site). With no substeps it is a correction of a step already taken,
    whose increment over `pace` and the inputs' change are then channels too.
    """

    library: Library
    substeps: int
    pace: Floats
    limits: Floats
    forcing: Ints
    special: Ints
    weights: dict[str, Floats]

    def __call__(self, states: Any, solved: Any, drive: Drive) -> Any:
        channels, xp = self.library.channels, states.__array_namespace__()
        if not self.substeps:
            return channels.rows(self.rate(self.correction_channels(states, solved, drive)))
        start, before, after = (
            channels.states(states),
            channels.inputs(drive.before),
            channels.inputs(drive.after),
        )

        lattice, (symbol, method) = channels.lattice, self._integrator

        def substep(number: Any, amplitudes: Any) -> Any:
            def rest(share: float, amplitudes: Any) -> Any:
                values = lattice.on_sites(lattice.on_cells(lattice.synthesised(amplitudes)))
                if len(before):
                    values = xp.concatenate(
                        [values, before + (after - before) * ((number + share) / self.substeps)]
                    )
                return lattice.analysed(self.rate(values)) - symbol * amplitudes

            return method.step(rest, amplitudes)

        return channels.rows(
            lattice.synthesised(repeat(substep, self.substeps, lattice.analysed(start))) - start
        )

    @cached_property
    def _integrator(self) -> tuple[Floats, ExponentialRK4]:
        """Each mode's own damping is integrated exactly, so diffusion needs no small steps."""
        responses = self.library.responses
        symbol = np.einsum("vf,fvm->vm", self.weights["shared"][:, 1 : 1 + len(responses)], responses)[
            :, None
        ]
        symbol = np.minimum(symbol, 0)
        return symbol, ExponentialRK4.of(symbol, 1 / self.substeps)

    def correction_channels(self, states: Any, solved: Any, drive: Drive) -> Any:
        channels = self.library.channels
        start, end = channels.states(states), channels.states(solved)
        before, after = channels.inputs(drive.before), channels.inputs(drive.after)
        increments = (end - start) / self.pace[:, None, None]
        return states.__array_namespace__().concatenate([end, increments, before, after - before])

    def features(self, values: Any) -> tuple[Any, Any]:
        """(feature, batch, site) for the linear part, the first being 1, and the limited factors."""
        xp, differenced = values.__array_namespace__(), self.library.channels.lattice.differenced
        factors, limits = self.library.factors(values, differenced), self.limits[:, None, None]
        limited = xp.minimum(xp.maximum(factors, -limits), limits)
        others = self.library.others(values, limited[: len(values)], differenced)
        return xp.concatenate([xp.ones_like(values[:1]), factors, *others]), limited

    def rate(self, values: Any) -> Any:
        """(variable, batch, site), for each step."""
        xp, (features, factors) = values.__array_namespace__(), self.features(values)
        shared, source, own = (self.weights[name] for name in ("shared", "source", "own"))
        variables, count = len(shared), len(factors)
        form = (shared[:, len(features) :] @ _triangle(count)).reshape(-1, count)
        flat = factors.reshape(count, -1)
        rate = shared[:, : len(features)] @ features.reshape(len(features), -1)
        rate = rate + ((form @ flat).reshape(variables, count, -1) * flat).sum(axis=1)
        rate = rate.reshape(variables, *values.shape[1:]) + features[self.forcing, :, 0].T @ source
        if len(self.special):
            terms = with_pairs(features[..., self.special], factors[..., self.special])
            added = xp.einsum("vfs,fbs->vbs", own, terms)
            rate = (
                rate + xp.concatenate([added, xp.zeros_like(added[..., :1])], axis=-1)[..., self._own_places]
            )
        lattice = self.library.channels.lattice
        return lattice.on_sites(lattice.on_cells(rate))

    @cached_property
    def _own_places(self) -> Ints:
        """Each site's place among the special ones; one past their end if it is ordinary."""
        places = np.full(self.library.channels.lattice.size, len(self.special))
        places[self.special] = np.arange(len(self.special))
        return places

    def __str__(self) -> str:
        return "a polynomial PDE" if self.substeps else "a polynomial correction"

    @property
    def flops(self) -> float:
        """Roughly, for one frame."""
        return (
            150.0
            * max(4 * self.substeps, 1)
            * len(self.library.responses)
            * self.library.channels.lattice.size
        )
