"""Split rows into compact patches, whose likelihoods add up to nearly the whole one at a fraction of its cost."""

import numpy as np

from elmfast._data.rows import evenly
from elmfast._types import Array, Indices

PATCH_ROWS = 512
MOST_PATCHES = 8


def _halve(U: Array, rows: Indices) -> list[Indices]:
    """Cut across the direction of largest spread."""
    some = U[rows[evenly(len(rows), PATCH_ROWS)]]
    some = some - some.mean(axis=0)
    direction = some[0]
    for _ in range(8):
        direction = (some @ direction) @ some
        direction /= np.abs(direction).max() or 1
    # Rounding keeps ties as ties, whatever the units were.
    order = rows[np.argsort(np.round(U[rows] @ direction, 5), kind="stable")]
    return [np.sort(order[: len(rows) // 2]), np.sort(order[len(rows) // 2 :])]


def split_into_patches(X: Array, columns: Indices) -> list[Indices]:
    """Beyond MOST_PATCHES, some patches keep the table's density for the fine scales and two span all of it."""
    if len(X) <= PATCH_ROWS:
        return [np.arange(len(X))]
    U = X[:, columns] - X[0, columns]
    U /= np.maximum(U.std(axis=0), 1e-300)
    patches = [np.arange(len(U))]
    while len(patches[-1]) > PATCH_ROWS:
        patches = [half for rows in patches for half in _halve(U, rows)]
    if len(patches) <= MOST_PATCHES:
        return patches
    dense = [patches[index] for index in evenly(len(patches), MOST_PATCHES - 2)]
    others = np.setdiff1d(np.arange(len(U)), np.concatenate(dense), assume_unique=True)
    spread = others[evenly(len(others), 2 * PATCH_ROWS)]
    return [spread[::2], spread[1::2], *dense]
