"""Choosing a partial differential equation's library: grown a step at a time, for as long as a step pays."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.pde_term import Library, PdeTerm, picks

CLEAR_GAIN = 0.95
_MOST_FACTORS, _MOST_POWERS, _HIGHEST_DEGREE = 18, 40, 5


class Design(NamedTuple):
    """A `Library` with derivatives up to `order`, by the narrowest differences or by `accurate` ones.

    In `weak` form the fit heeds only the waves that the field has, which keeps noise out of its derivatives. With
    `own` weights, every site may differ, as those on the shore always may.
    """

    order: int = 2
    accurate: bool = False
    nonlinear: int = 0
    potential: bool = False
    degree: int = 2
    weak: bool = False
    own: bool = False

    @classmethod
    def of(cls, term: PdeTerm) -> Design:
        library, (order, radius) = term.library, term.library.differences[-1]
        everywhere = len(term.special) == len(library.channels.lattice.layer.cells)
        return cls(order, not radius, library.nonlinear, library.potential, library.degree, own=everywhere)

    def library(self, channels: Channels) -> Library:
        several = len(channels.lattice.axes) > 1
        orders = [order for order in range(1, self.order + 1) if order == 1 or not (several and order % 2)]
        differences = tuple((order, 0 if self.accurate else (order + 1) // 2) for order in orders)
        return Library(channels, differences, self.nonlinear, self.potential, self.degree)

    def neighbours(self, axes: int) -> Iterator[Design]:
        yield self._replace(degree=self.degree + 1)
        yield self._replace(accurate=not self.accurate, nonlinear=max(self.nonlinear, 1))
        yield self._replace(weak=not self.weak)
        yield self._replace(own=True)
        if self.order < 6:
            yield self._replace(order=self.order + 2)
        for count in (1, 2, 4, 6) if axes == 1 else (1, 2):
            if self.nonlinear < count <= 2 * self.nonlinear + 4:
                yield self._replace(nonlinear=count, order=max(self.order, count))
        if axes > 1:
            yield self._replace(potential=True, nonlinear=max(self.nonlinear, 1))

    def affordable(self, channels: int, variables: int, axes: int) -> bool:
        factors = channels + axes * (channels * self.nonlinear + variables * self.potential)
        powers = picks(channels, self.degree).shape[1] * (self.degree > 2)
        return (
            factors <= max(_MOST_FACTORS, channels)
            and powers <= _MOST_POWERS
            and self.degree <= _HIGHEST_DEGREE
        )


def searched(
    starts: list[Design], error: Callable[[Design], float], channels: Channels, extra: int = 0
) -> tuple[Design, float]:
    """From the best of `starts`. The term has `extra` channels of its own."""
    axes, error = len(channels.lattice.axes), cache(error)

    def best_of(designs: list[Design]) -> Design:
        allowed = [
            each
            for each in designs
            if each.affordable(len(channels.centre) + extra, channels.variables, axes)
        ]
        return min(allowed or starts[:1], key=error)

    best = best_of(starts)
    while error(rival := best_of([best, *best.neighbours(axes)])) < CLEAR_GAIN * error(best):
        best = rival
    return best, error(best)


def first_designs(axes: int) -> list[Design]:
    """For reactions and diffusion, for lattices, and for smooth flows."""
    plain = Design(weak=True)
    if axes == 1:
        return [
            plain._replace(nonlinear=2),
            plain._replace(order=4, nonlinear=4),
            plain._replace(order=4, nonlinear=1, accurate=True),
        ]
    smooth = plain._replace(nonlinear=1, accurate=True)
    return [plain._replace(degree=3), plain, smooth._replace(potential=True), smooth._replace(order=4)]
