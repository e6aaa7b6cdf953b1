"""Near copies: several scans or analyses of one sample, wherever they stand in the table.

A row has copies if its few nearest rows are many times nearer than the next. A new sample will have no such twin in
the table, so copies must be held out together. But where rows merely fall on the same settings by chance, the next row
will too. The two differ as in Good and Turing's estimate: chance leaves many rows alone, and a design leaves none.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from elmfast._data.blocks import thinned
from elmfast._ext.layers import distance_layer
from elmfast._numbers import TIE
from elmfast._types import Array, Indices

_MOST_COPIES = 16
_ASKED_ROWS = 48
_DIMENSIONS = 10  # a projection to so few keeps a wide gap between distances
_NEARER = 6.0


def _radius_by_value(U: Array, y: Array) -> float | None:
    """Copies that carry one lab value need no gap: it is enough that rows of equal values lie very close together."""
    if np.count_nonzero(np.diff(np.sort(y)) == 0) < _MOST_COPIES:
        return None
    _, first, labels, counts = np.unique(y, return_index=True, return_inverse=True, return_counts=True)
    is_rare = counts[labels] <= _MOST_COPIES
    later = np.flatnonzero(is_rare & (first[labels] != np.arange(len(U))))
    if len(later) < max(_MOST_COPIES, is_rare.sum() / 4):
        return None
    radius = 3 * np.median(np.linalg.norm(U[later] - U[first[labels[later]]], axis=1)) + TIE
    return float(radius) if radius < 0.15 * np.sqrt(U.shape[1]) else None


def _radius_by_gap(U: Array) -> float | None:
    """The distance within which rows are copies, if most rows have some."""
    asked = thinned(U, _ASKED_ROWS)
    squares = np.partition(-distance_layer(U).columns(asked), _MOST_COPIES, axis=1)[:, : _MOST_COPIES + 1]
    distances = np.sqrt(np.sort(squares, axis=1)[:, 1:].clip(min=1e-10))
    # On a line, chance alone often puts one neighbour much nearer than the next.
    is_gap = distances[:, 1:] > max(_NEARER, 20 / U.shape[1]) * distances[:, :-1]
    if (has_copies := is_gap.any(axis=1)).mean() < 0.7:
        return None
    beyond = distances[:, ::-1][np.arange(len(asked)), is_gap[:, ::-1].argmax(axis=1)]
    return float(np.median(beyond[has_copies]) / _NEARER)


def copy_groups(U: Array, y: Array) -> Indices | None:
    """A label for each row of the scaled inputs U, which its copies share. None if they are not the rule."""
    if len(U) <= _MOST_COPIES or not U.shape[1]:
        return None
    if U.shape[1] > _DIMENSIONS:
        U = U @ np.random.default_rng(0).normal(0, 1 / np.sqrt(U.shape[1]), (U.shape[1], _DIMENSIONS))
    if (radius := _radius_by_value(U, y) or _radius_by_gap(np.ascontiguousarray(U))) is None:
        return None
    distances, neighbors = KDTree(U).query(U, _MOST_COPIES, distance_upper_bound=radius)
    rows, places = np.nonzero(np.isfinite(distances))
    links = coo_array((np.ones(len(rows)), (rows, neighbors[rows, places])), (len(U), len(U)))
    labels = connected_components(links, directed=False)[1].astype(np.intp)
    sizes = np.bincount(labels)
    by_chance = np.mean(distances[rows, places] == 0) > 0.7 and sizes.var() > sizes.mean() / 4
    return None if by_chance or len(sizes) < 4 else labels
