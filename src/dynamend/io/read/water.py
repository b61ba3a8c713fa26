"""Telling land from water that nobody measured, since a solver needs all of the water."""

import numpy as np

from dynamend.arrays import Bools
from dynamend.core.field import Field
from dynamend.core.sites import Sites
from dynamend.io.read.fields import Fields
from dynamend.io.read.land import blows_over_land


def water_of(fields: Fields, field: Field, seen: Bools) -> Bools:
    """The sites that are not land, given those at which the gridded file is `seen` to have values.

    A mask decides, unless it is only a map under a field with levels and no option asks for it. Else the
    empty sites are land, unless the others are none, or too scattered to be a body of water.
    """
    layout, sites = fields.layout, field.sites
    water = np.isfinite(sites.positions).all(axis=1)
    decided = layout.reading.mask is not None
    for mask in fields.masks:
        if not blows_over_land(field.name, layout, mask) and (land := mask.on(sites)):
            water &= ~land(0, 1)[0]
            decided = decided or len(layout.field(mask.name, True).sites) == len(sites)
    return water | seen if decided or not seen.any() or is_scattered(sites, seen) else seen


def is_scattered(sites: Sites, seen: Bools) -> bool:
    """Whether most of the `seen` cells of a grid touch one that is not. Of a sea, only the coast does."""
    if not sites.shape or seen.all():
        return False
    from scipy.ndimage import binary_erosion

    return bool(2 * binary_erosion(seen.reshape(sites.shape), border_value=1).sum() < seen.sum())
