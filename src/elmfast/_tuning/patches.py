"""Split rows into compact patches, whose likelihoods add up to nearly the whole one at a fraction of its cost."""

import numpy as np

from elmfast._data.rows import evenly
from elmfast._types import Array, Indices

PATCH_ROWS = 512
MOST_PATCHES = 8
_SMALL_ROWS = 128
_MOST_SMALL_PATCHES = 16


def _halve(U: Array, rows: Indices) -> list[Indices]:
    """Cut across the direction of largest spread."""
    some = U[rows[evenly(len(rows), _SMALL_ROWS)]]
    some = some - some.mean(axis=0)
    direction = some[0]
    for _ in range(6):
        direction = (some @ direction) @ some
        direction /= np.sqrt(direction @ direction) or 1
    # Rounding keeps ties as ties, whatever the units were.
    order = rows[np.argsort(np.round(U[rows] @ direction, 5), kind="stable")]
    return [np.sort(order[: len(rows) // 2]), np.sort(order[len(rows) // 2 :])]


def _halved(U: Array, patches: list[Indices], most_rows: int) -> list[Indices]:
    while len(patches[-1]) > most_rows:
        patches = [half for rows in patches for half in _halve(U, rows)]
    return patches


def split_into_patches(U: Array) -> list[Indices]:
    """Beyond MOST_PATCHES, some patches keep the table's density for the fine scales and two span all of it."""
    patches = _halved(U, [np.arange(len(U))], PATCH_ROWS)
    if len(patches) <= MOST_PATCHES:
        return patches
    dense = [patches[index] for index in evenly(len(patches), MOST_PATCHES - 2)]
    others = np.setdiff1d(np.arange(len(U)), np.concatenate(dense), assume_unique=True)
    spread = others[evenly(len(others), 2 * PATCH_ROWS)]
    return [spread[::2], spread[1::2], *dense]


def scouting_patches(U: Array, patches: list[Indices]) -> list[Indices]:
    """For the first steps of a search, at a quarter of the cost or less. Two patches are cheap enough as they are."""
    if len(patches) <= 2:
        return patches
    small = _halved(U, patches, _SMALL_ROWS)
    return [small[index] for index in evenly(len(small), _MOST_SMALL_PATCHES)]
