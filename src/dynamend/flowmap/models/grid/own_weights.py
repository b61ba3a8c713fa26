"""Weights that some sites add to a field's shared law: on the shore, or wherever the medium differs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dynamend.arrays import Bools, Floats, Ints
from dynamend.flowmap.models.grid.lattice import Lattice
from dynamend.flowmap.models.grid.pde_search import CLEAR_GAIN

_REACH = 2  # cells, up to which the shore changes the law
_MOST_ENTRIES = 3e7  # in the sites' Gram matrices
_RIDGE = 0.2  # of the size of the targets


def ridge_weights(gram: Floats, moments: Floats, ridge: Floats | float = 0) -> Floats:
    """(..., variable, term) by least squares, with `ridge`² added to the Gram matrix's diagonal."""
    diagonal = np.abs(np.diagonal(gram, axis1=-2, axis2=-1))
    added = ridge**2 + 1e-12 * diagonal + 1e-18 * diagonal.max(initial=0) + 1e-300
    return np.asarray(np.linalg.solve(gram + added[..., None] * np.eye(gram.shape[-1]), moments.mT).mT)


def own_weights(columns: Floats, left: Floats, lattice: Lattice, everywhere: bool) -> tuple[Ints, Floats]:
    """The sites, and their (variable, term, site) weights for what is `left` of the targets.

    The shore's are a sum over the directions in which a site has no neighbour, so a whole coast shares a few laws.
    """
    steps = np.eye(len(lattice.shape), dtype=int)[lattice.axes]
    dry = lattice.dry(np.concatenate([count * steps for count in range(-_REACH, _REACH + 1) if count]))
    wet = lattice.layer.cells
    shore = wet[dry[wet].any(axis=1)]
    own = np.zeros((len(left), len(columns), lattice.size))
    own[..., shore] = _if_it_predicts(partial(_pooled, dry=dry[shore]), columns[..., shore], left[..., shore])
    if everywhere and len(wet) * len(columns) ** 2 < _MOST_ENTRIES:
        own[..., wet] += _if_it_predicts(
            _by_site, columns[..., wet], (left - _applied(own, columns))[..., wet]
        )
    special = np.flatnonzero(own.any(axis=(0, 1)))
    return special, own[..., special]


def _applied(own: Floats, columns: Floats) -> Floats:
    return np.asarray(np.einsum("vfs,fbs->vbs", own, columns))


def _if_it_predicts(fit: Callable[[Floats, Floats], Floats], columns: Floats, left: Floats) -> Floats | float:
    """The weights, if a fit to the earlier stretches serves the later ones."""
    cut = 2 * left.shape[1] // 3
    if not (left.size and cut):
        return 0
    missed = left[:, cut:] - _applied(fit(columns[:, :cut], left[:, :cut]), columns[:, cut:])
    return fit(columns, left) if np.linalg.norm(missed) < CLEAR_GAIN * np.linalg.norm(left[:, cut:]) else 0


def _by_site(columns: Floats, left: Floats) -> Floats:
    columns, left = (np.moveaxis(part, 2, 0) for part in (columns, left))
    ridge = _RIDGE * np.linalg.norm(left, axis=(1, 2))[:, None]
    return ridge_weights(columns @ columns.mT, left @ columns.mT, ridge).transpose(1, 2, 0)


def _pooled(columns: Floats, left: Floats, dry: Bools) -> Floats:
    """Weights of the form Σ dry(site, direction) · W(direction), from each site's own moments."""
    stride = 1 + int(len(dry) * len(columns) ** 2 // _MOST_ENTRIES)
    columns, left, some = (
        np.moveaxis(columns, 2, 0)[::stride],
        np.moveaxis(left, 2, 0)[::stride],
        1.0 * dry[::stride],
    )
    terms = some.shape[1] * columns.shape[1]
    gram = np.einsum("sa,sb,sfg->afbg", some, some, columns @ columns.mT, optimize=True).reshape(terms, terms)
    moments = np.einsum("sa,svf->vaf", some, left @ columns.mT).reshape(-1, terms)
    weights = ridge_weights(gram, moments, _RIDGE * float(np.linalg.norm(left)) / some.shape[1] ** 0.5)
    return np.asarray(np.einsum("vaf,sa->vfs", weights.reshape(len(weights), some.shape[1], -1), 1.0 * dry))
