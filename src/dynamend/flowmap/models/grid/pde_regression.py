"""The weights of a partial differential equation, or of a correction, by linear least squares."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy

from dynamend.arrays import Bools, Floats, Ints
from dynamend.flowmap.models.grid.channels import Channels
from dynamend.flowmap.models.grid.own_weights import own_weights, ridge_weights
from dynamend.flowmap.models.grid.pde_search import Design
from dynamend.flowmap.models.grid.pde_term import PdeTerm, with_pairs
from dynamend.flowmap.models.grid.transitions import Transitions

_QUADRATURE = {1: (1 / 2, 1 / 2), 2: (1 / 6, 4 / 6, 1 / 6)}  # the trapezoidal rule and Simpson's
_HEADROOM = 2  # times a factor's largest value in the record
_SHORE = 4  # cells
_FAINT_WAVE = 0.1  # of the mean power
_STRETCHES_A_PATTERN = 6


def regressions(
    design: Design, channels: Channels, data: Transitions, corrects: bool, ridges: Sequence[float] = (0,)
) -> Iterator[PdeTerm]:
    """A term for each of the `ridges`: noise on the features, which a fit to clean frames would else amplify.

    The constant, and each input that is a plain series, gets a pattern in space if two halves of the stretches
    agree on one. Those are projected out before the shared weights are fitted (Frisch and Waugh).
    """
    term, inland = _blank(design, channels, data, corrects), _inland(channels)
    columns, targets = _system(term, data)
    both = np.concatenate([columns, targets])
    if design.weak:
        both = channels.lattice.analysed(both * np.isin(np.arange(both.shape[2]), inland)) * _test_weights(
            channels, data
        )
    elif len(inland) < both.shape[2]:
        both = both[..., inland]
    flat = both.reshape(len(both), -1)
    whole = flat @ flat.T

    def fitted(forcing: Ints, ridge: float) -> tuple[Floats, Floats]:
        along = (scipy.linalg.orth(columns[forcing, :, 0].T).T @ both).reshape(len(both), -1)
        gram = (whole - along @ along.T) / flat.shape[1]
        shared = ridge_weights(
            gram[: len(columns), : len(columns)], gram[len(columns) :, : len(columns)], ridge
        )
        return shared, targets - np.tensordot(shared, columns, 1)

    series = 1 + (1 + corrects) * channels.variables + np.flatnonzero(np.tile(channels.series, 1 + corrects))
    possible = np.r_[0, series][: data.stretches // _STRETCHES_A_PATTERN]
    for ridge in ridges:
        shared, left = fitted(possible, ridge)
        forcing = possible[_have_patterns(columns[possible, :, 0], left[..., inland])]
        if len(forcing) < len(possible):
            shared, left = fitted(forcing, ridge)
        source = np.linalg.pinv(columns[forcing, :, 0].T) @ left
        special, own = own_weights(
            columns, left - columns[forcing, :, 0].T @ source, channels.lattice, design.own
        )
        weights = {"shared": shared, "source": source, "own": own}
        yield replace(term, forcing=forcing, special=special, weights=weights)


def _blank(design: Design, channels: Channels, data: Transitions, corrects: bool) -> PdeTerm:
    increments = channels.states(data.solved) - channels.states(data.states[:, 0])
    pace = np.sqrt(np.mean(increments**2, axis=(1, 2))) + 1e-12
    term = PdeTerm(
        design.library(channels), int(not corrects), pace, np.empty(0), np.empty(0, int), np.empty(0, int), {}
    )
    factors = term.library.factors(_channels(term, data, 0), channels.lattice.differenced)
    return replace(term, limits=_HEADROOM * np.abs(factors).max(axis=(1, 2)))


def _channels(term: PdeTerm, data: Transitions, row: int) -> Floats:
    channels = term.library.channels
    if term.substeps:
        return np.concatenate([channels.states(data.states[:, row]), channels.inputs(data.inputs[:, row])])
    return np.asarray(term.correction_channels(data.states[:, 0], data.solved, data.drive(0)))


def _system(term: PdeTerm, data: Transitions) -> tuple[Floats, Floats]:
    """Columns (term, stretch, site) and targets (variable, stretch, site).

    An equation is taken in its integral form, x(b) - x(a) = ∫ rate dt. A correction is fitted to what is left.
    """
    channels, steps = term.library.channels, min(data.steps, 2) if term.substeps else 1
    columns = np.zeros(1)
    for row, weight in enumerate(_QUADRATURE[steps] if term.substeps else [1.0]):
        columns = columns + weight * with_pairs(*term.features(_channels(term, data, row)))
    targets = (channels.states(data.states[:, steps]) - channels.states(data.solved)) / steps
    return columns, targets


def _inland(channels: Channels) -> Ints:
    """The sites furthest from land and edges, as far as their features tell."""
    distance = channels.lattice.shore_distance(_SHORE)
    return np.flatnonzero(distance >= np.quantile(distance[distance > 0], 0.75, method="lower"))


def _test_weights(channels: Channels, data: Transitions) -> Floats:
    """For each mode, (P / (P + P₀))², with its power P and that of a faint wave."""
    frames = channels.states(data.states[:, 0])
    power = (channels.lattice.analysed(frames - frames.mean(axis=(1, 2), keepdims=True)) ** 2).mean(
        axis=(0, 1)
    )
    return np.asarray((power / (power + _FAINT_WAVE * power.mean() + 1e-300)) ** 2)


def _have_patterns(series: Floats, left: Floats) -> Bools:
    """For each (series, stretch), whether both halves of (variable, stretch, site) follow it in the same pattern."""
    first, second = (np.linalg.pinv(series[:, half::2].T) @ left[:, half::2] for half in (0, 1))
    return np.asarray((np.var(first + second, axis=2) > 3 * np.var(first - second, axis=2)).any(axis=0))


def seam_misfit(channels: Channels, data: Transitions, axis: int) -> tuple[float, float]:
    """How badly the cells at the ends of an axis obey a plain equation that is fitted to all, and the others."""
    lattice = channels.lattice
    design = Design(4, nonlinear=4) if len(lattice.axes) == 1 else Design(nonlinear=1)
    columns, targets = _system(_blank(design, channels, data, corrects=False), data)
    columns = np.concatenate(
        [columns, *map(channels.inputs, data.inputs.swapaxes(0, 1))]
    )  # they need not ramp
    flat, wanted = (lattice.on_cells(part).reshape(len(part), -1) for part in (columns, targets))
    left = lattice.on_cells(targets - np.tensordot(ridge_weights(flat @ flat.T, wanted @ flat.T), columns, 1))
    along = np.unravel_index(lattice.layer.cells, lattice.shape)[axis]
    ends = (along == along.min()) | (along == along.max())
    seam, rest = (
        float(np.sqrt(np.sum(part**2) / max(part.size, 1))) for part in (left[..., ends], left[..., ~ends])
    )
    return seam, rest
