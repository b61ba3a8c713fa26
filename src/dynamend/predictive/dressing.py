"""Setting an ensemble's members around its corrected mean, in their own order and with a calibrated spread."""

import numpy as np
from scipy.special import ndtri

from dynamend.arrays import Floats
from dynamend.core.intervals import Z90
from dynamend.io.interpret.members import departures
from dynamend.store.schema import storable

_FEWEST_ROWS = 30
_TIE_BREAK = 1e-9  # of the interval's width


@storable("dressing")
class Dressing:
    """A member is mean + scale · shape(its standardised departure), which rises with the raw member.

    scale² = `of_width` · (the mean's interval width)² + `of_spread` · (the raw members' variance). The shape
    is linear between `usual`, the usual departure of each rank, and `wanted`, the quantiles of held-out errors
    that cut them into equal parts. An observation is then as likely to fall between any two ranks.
    """

    of_width: float
    of_spread: float
    usual: Floats
    wanted: Floats

    @classmethod
    def plain(cls) -> Dressing:
        """Without held-out ensembles, the members get the interval's spread."""
        return cls((2 * Z90) ** -2, 0.0, np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))

    @classmethod
    def fit(cls, members: Floats, error: Floats, width: Floats, circular: bool) -> Dressing:
        """From held-out rows: the raw (row, member) values, and the corrected mean's error and interval width."""
        rows = np.isfinite(members).all(axis=1) & np.isfinite(error) & (width > 0)
        if rows.sum() < _FEWEST_ROWS or not error[rows].any():
            return cls.plain()
        error, width = error[rows], width[rows]
        standard, variance = _standardised(members[rows], width, circular)
        squares = np.c_[width**2, variance]
        mixes = [np.array([1 - share, share]) / squares.mean(axis=0) for share in np.arange(10) / 10]
        mixes = mixes if variance.mean() > (1e3 * _TIE_BREAK * width.mean()) ** 2 else mixes[:1]
        mix = min(mixes, key=lambda mix: _surprise(error, np.sqrt(squares @ mix)))
        scaled, count = error / np.sqrt(squares @ mix), members.shape[1]
        # The trial fit's bias will not be the final fit's, so it counts as spread.
        centred = scaled - scaled.mean()
        centred *= np.sqrt(np.mean(scaled**2) / max(centred.var(), 1e-300))
        levels = np.arange(1, count + 1) / (count + 1)
        # A trace of a normal shape keeps members apart where many errors are equal.
        wanted = np.quantile(centred, levels) + 1e-3 * centred.std() * ndtri(levels)
        return cls(float(mix[0]), float(mix[1]), np.sort(standard, axis=1).mean(axis=0), wanted)

    def __call__(self, members: Floats, mean: Floats, width: Floats, circular: bool) -> Floats:
        standard, variance = _standardised(members, width, circular)
        slope = np.ptp(self.wanted) / np.ptp(self.usual)
        beyond = standard - standard.clip(self.usual[0], self.usual[-1])
        shape = np.interp(standard, self.usual, self.wanted) + slope * beyond
        found = (
            mean[..., None] + np.sqrt(self.of_width * width**2 + self.of_spread * variance)[..., None] * shape
        )
        return found % 360 if circular else found


def _standardised(members: Floats, width: Floats, circular: bool) -> tuple[Floats, Floats]:
    """Departures over their root mean square, and their variance. Equal members part in the order of the axis."""
    away = departures(members, circular)[1]
    order = np.linspace(-1, 1, members.shape[-1]) * (_TIE_BREAK * width[..., None])
    away = departures(away + order, False)[1]
    variance = np.nansum(away**2, axis=-1) / np.isfinite(away).sum(axis=-1).clip(1)
    return away / np.sqrt(variance + 1e-300)[..., None], variance


def _surprise(error: Floats, scale: Floats) -> float:
    """Laplace's negative log likelihood at the best multiple of the scale, which outliers do not rule."""
    return float(np.log(scale).mean() + np.log(np.abs(error / scale).mean()))
