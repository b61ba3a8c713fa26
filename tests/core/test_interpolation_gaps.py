"""Scattered sites leave no gaps among themselves, but a body in a mesh stays empty."""

import numpy as np
import pytest

from dynamend.core.interpolation import interpolation
from dynamend.core.sites import Sites


def test_a_plane_is_found_everywhere_among_random_sites_but_not_inside_a_body():
    rng = np.random.default_rng(0)
    positions = rng.uniform(-1, 1, (3000, 2))
    sites = Sites(("x", "y"), positions[np.linalg.norm(positions, axis=1) > 0.3])
    asked = np.vstack([[0.15, 0], rng.uniform(0.35, 0.85, (2000, 2))])
    found = interpolation(sites, sites.at(asked))((sites.positions @ [1, 2])[None])[0]
    assert np.isnan(found[0])
    assert found[1:] == pytest.approx(asked[1:] @ [1, 2], abs=0.1)
