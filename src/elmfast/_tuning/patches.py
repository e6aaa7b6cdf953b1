"""Split rows into compact patches, whose likelihoods add up to nearly the whole one at a fraction of its cost."""

from collections.abc import Iterable

import numpy as np

from elmfast._data.blocks import evenly, thinned
from elmfast._ext.splitting import leading_direction
from elmfast._types import Array, Indices

PATCH_ROWS = 512
MOST_PATCHES = 8
_SMALL_ROWS = 128
_MOST_SMALL_PATCHES = 16
QUICK_ROWS = _SMALL_ROWS * _MOST_SMALL_PATCHES
_STRAY_STEP = 32


def _cut(U: Array, rows: Indices, count: int, wanted: Iterable[int]) -> list[Indices]:
    """The wanted ones of `count` equal parts, by cuts across the direction of largest spread."""
    wanted, half = list(wanted), count // 2
    if count == 1 or not wanted:
        return [rows] * len(wanted)
    direction = leading_direction(U[thinned(rows, _SMALL_ROWS)])
    # Rounding keeps ties as ties, whatever the units were. The earlier of them go left.
    positions, size = np.round(U.take(rows, axis=0) @ direction, 5), len(rows) * half // count
    is_left = positions < (border := np.partition(positions, size)[size])
    is_left[np.flatnonzero(positions == border)[: size - np.count_nonzero(is_left)]] = True
    left, right = rows.compress(is_left), rows.compress(~is_left)
    return [
        *_cut(U, left, half, (part for part in wanted if part < half)),
        *_cut(U, right, count - half, (part - half for part in wanted if part >= half)),
    ]


def _mingled(patches: list[Indices]) -> list[Indices]:
    """A few rows of each are dealt out to all. Or the effect of a flag along which they were cut would go unseen."""
    strays = np.concatenate([rows[::_STRAY_STEP] for rows in patches])
    return [
        np.append(np.delete(rows, np.s_[::_STRAY_STEP]), strays[k :: len(patches)]) for k, rows in enumerate(patches)
    ]


def split_into_patches(U: Array) -> list[Indices]:
    """Beyond MOST_PATCHES, some patches keep the table's density for the fine scales and two span all of it."""
    rows = np.arange(len(U))
    count = 1 if len(U) <= PATCH_ROWS else 2 * -(-len(U) // (2 * PATCH_ROWS))  # an even count shares out over cores
    if count <= MOST_PATCHES:
        return _mingled(_cut(U, rows, count, range(count)))
    dense = _cut(U, rows, count, evenly(count, MOST_PATCHES - 2))
    others = np.delete(rows, np.concatenate(dense))
    spread = thinned(others, 2 * PATCH_ROWS)
    return [spread[::2], spread[1::2], *dense]


def quick_patches(U: Array) -> list[Indices]:
    """Small ones, of at most QUICK_ROWS rows in all. A small table can afford three times the size."""
    count = -(-len(U) // (_SMALL_ROWS * (3 if len(U) <= 6 * _SMALL_ROWS else 1)))
    return _mingled(_cut(U, np.arange(len(U)), count, range(count)))


def scouting_patches(U: Array, patches: list[Indices]) -> list[Indices]:
    """For the first steps of a search, at a quarter of the cost or less. Two patches are cheap enough as they are."""
    if len(patches) <= 2:
        return patches
    count = round(len(patches[0]) / _SMALL_ROWS)
    wanted = evenly(count, _MOST_SMALL_PATCHES // len(patches))
    return _mingled([part for rows in patches for part in _cut(U, rows, count, wanted)])
