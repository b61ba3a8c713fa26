"""The differential equation that gridded fields obey, from where and when they are well known."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynamend.arrays import Floats, Ints
from dynamend.core.field import Field
from dynamend.core.frames import blocks, bracket
from dynamend.errors import InputError
from dynamend.explanation.products import affordable_degrees, products, symbol
from dynamend.explanation.result import Explanation, Law
from dynamend.explanation.sparse import FOLDS, Library, folds_of, lower_order_unless_poor, sparse_law
from dynamend.explanation.windows import FEWEST_POINTS, Windows, cut_windows, time_width

_PRECISION = 0.01  # a solver's own truncation error is about this large
_BEST_KNOWN = 0.1  # the quantile of the standard deviation that others are compared with
_TOLERATED = 3.0
_STRICTER = (1.5, 1.1)
_FEWEST_WINDOWS = 4 * FOLDS
_MOST_FIELDS = 8


def explain_fields(
    fields: Mapping[str, Field],
    stds: Mapping[str, Field],
    wanted: Sequence[str],
    label: str,
    outside: Collection[str],
) -> Explanation:
    """All `fields` share the frames of the `wanted` ones, and their sites unless they have no axes.

    Those from `outside` drive the others, and enter by their values only.
    """
    main = fields[wanted[0]]
    _check(main, len(fields), label)
    times = np.asarray(main.times)
    width = time_width(len(times), main.sites)
    starts, doubt = _usable_starts(times, stds, width)

    def within(tolerance: float) -> Explanation | None:
        return _fitted({main.name: main, **fields}, stds, wanted, outside, starts[doubt <= tolerance], width)

    if (found := within(_TOLERATED)) is None:
        raise InputError(
            f"{label}: has too few well-known boxes of {width} frames and {FEWEST_POINTS} or more cells a side "
            "without gaps or land. Give a longer record or a finer grid."
        )
    # An error that drifts spoils a derivative long before it shows in the standard deviation.
    for tolerance in _STRICTER:
        worth_trying = _worst(found) > 2 * _PRECISION and (doubt > tolerance).any()
        if worth_trying and (stricter := within(tolerance)) and _worst(stricter) < _worst(found) / 2:
            found = stricter
    return found


def _worst(found: Explanation) -> float:
    return max(law.choosing_misfit for law in found.laws)


def _fitted(
    fields: Mapping[str, Field],
    stds: Mapping[str, Field],
    wanted: Sequence[str],
    outside: Collection[str],
    starts: Ints,
    width: int,
) -> Explanation | None:
    """None if there are too few boxes."""
    if len(starts) < FOLDS:
        return None
    main, doubts = fields[wanted[0]], {f"doubt {name}": std for name, std in stds.items()}
    windows = cut_windows({**fields, **doubts}, starts, width)
    weights = np.ones(len(windows))
    if doubts and len(windows):
        doubt = _relative(
            [(windows.values[name] ** 2).reshape(len(windows), -1).mean(axis=1) for name in doubts]
        )
        windows, weights = windows.take(doubt <= _TOLERATED), 1 / doubt[doubt <= _TOLERATED].clip(1)
    if len(windows) < _FEWEST_WINDOWS or len(np.unique(windows.start)) < FOLDS:
        return None
    axes = "t" + "".join({"lon": "x", "lat": "y"}.get(axis, axis) for axis in main.sites.axes)
    spatial = [name for name, field in fields.items() if field.sites.axes and name not in outside]
    library = _library(windows, list(fields), spatial, axes, weights)
    laws = tuple(_law(windows, name, library, weights) for name in wanted)
    return Explanation(laws, len(windows), tuple(_notes(main, windows, bool(stds))))


def _check(main: Field, count: int, label: str) -> None:
    sites = main.sites
    if (sites.axes or len(sites) > 1) and not sites.lines:
        raise InputError(
            f"{label}: {main.name} is on stations, a mesh or a curved grid, and derivatives need a grid with "
            "straight axes. Interpolate it to one."
        )
    if main.times is None or len(main.times) < FEWEST_POINTS + FOLDS:
        raise InputError(
            f"{label}: {main.name} needs {FEWEST_POINTS + FOLDS} or more times. Give a longer record."
        )
    if count > _MOST_FIELDS:
        raise InputError(
            f"{label}: has {count} variables, and equations are sought among at most {_MOST_FIELDS}. "
            "Name those that matter with --var."
        )


def _usable_starts(times: Floats, stds: Mapping[str, Field], width: int) -> tuple[Ints, Floats]:
    """The frames that begin a stretch with no gap in time, and each stretch's relative standard deviation."""
    unbroken = bracket(times, (times[1:] + times[:-1]) / 2)[2]
    variances = (np.concatenate([_frame_variances(block) for block in blocks(std)]) for std in stds.values())
    spans = np.array([sliding_window_view(each, width).mean(axis=1) for each in variances])
    usable = sliding_window_view(unbroken, width - 1).all(axis=1) & np.isfinite(spans).all(axis=0)
    doubt = _relative(list(spans[:, usable])) if stds and usable.any() else np.ones(usable.sum())
    return np.flatnonzero(usable), doubt


def _frame_variances(stds: Floats) -> Floats:
    return np.ma.masked_invalid(stds**2).mean(axis=1).filled(np.nan)


def _relative(variances: list[Floats]) -> Floats:
    """The standard deviation in units of that of the best-known samples, over all variables."""
    shares = [
        (each + 1e-300) / (np.quantile(each, _BEST_KNOWN) + 1e-12 * each.max() + 1e-300) for each in variances
    ]
    together = np.sqrt(np.mean(shares, axis=0))
    return together / np.quantile(together, _BEST_KNOWN)


def _library(windows: Windows, names: list[str], spatial: list[str], axes: str, weights: Floats) -> Library:
    """Linear terms; then advection and products; then cubes, and the derivatives of third and fourth order."""

    def averaged(terms: Mapping[str, Floats]) -> dict[str, Floats]:
        return {name: weights * windows.mean(values) for name, values in terms.items()}

    def derivatives(*orders: tuple[int, ...]) -> dict[str, Floats]:
        return {
            f"{symbol(name)}_{''.join(axes[axis] for axis in along)}": windows.derivative(name, *along)
            for along in orders
            for name in spatial
        }

    space, values = windows.long_axes[1:], {symbol(name): windows.derivative(name) for name in names}
    slopes = derivatives(*((axis,) for axis in space))
    linear = averaged(products(values, 1) | slopes | derivatives(*((axis, axis) for axis in space)))
    quadratic = linear | averaged(products(values, 2))
    for name in map(symbol, spatial):
        quadratic |= averaged({f"{name} {slope}": values[name] * part for slope, part in slopes.items()})
    high = [(axis,) * order for order in (3, 4) for axis in space]
    stiff = quadratic | averaged(derivatives(*combinations(space, 2), *high))
    full = stiff | averaged(products(values, affordable_degrees(len(values), 3)[-1]))
    return Library(full, [list(family) for family in (linear, quadratic, stiff, full)])


def _law(windows: Windows, name: str, library: Library, weights: Floats) -> Law:
    folds, own = folds_of(windows.start), symbol(name)
    rate, acceleration = (weights * windows.mean(windows.derivative(name, *[0] * order)) for order in (1, 2))
    first = sparse_law(name, f"{own}_t", rate, library, folds, _PRECISION)
    if first.choosing_misfit < 10 * _PRECISION:
        return first
    damped = Library(
        {**library.columns, f"{own}_t": rate}, [[*each, f"{own}_t"] for each in library.families]
    )
    return lower_order_unless_poor(
        first, sparse_law(name, f"{own}_tt", acceleration, damped, folds, _PRECISION)
    )


def _notes(main: Field, windows: Windows, doubted: bool) -> list[str]:
    times = np.asarray(main.times)
    first, last = windows.start.min(), windows.start.max() + windows.lines[0].shape[1]
    notes = [
        f"Fitted to averages over {len(windows):,} boxes in frames {first + 1:,} to {last:,} of {len(times):,}"
        + ", where the standard deviation is smallest" * doubted
        + ". A suffix such as _t or _xx marks a derivative."
    ]
    notes += ["t is in seconds."] * bool(main.calendar)
    return notes + ["x and y are in metres east and north."] * main.sites.spherical
