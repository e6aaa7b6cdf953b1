"""Cut rows into leaves of equal size, each with a halo of the nearest rows outside it.

A split should cut few of the kernel's links between rows. If linked pairs have a mean squared gap g along a column, and
all pairs have G, then the links fall off along it about as a Gaussian of precision 1/g - 1/G. Each column is stretched
by the root of that, and a node is split across the direction in which its rows then vary most.

A row's distance from a node is how far it lies beyond the splits above that node. Each node passes its nearest outside
rows down, so finding the halos costs little more than the splits.
"""

from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, row_slices, thinned
from elmfast._ext.linalg import matmul
from elmfast._ext.runtime import parallel_map
from elmfast._numbers import LOOSE_TIE, TINY, TRACE
from elmfast._solvers.axes import leading_direction
from elmfast._stages.kernel import Kernel
from elmfast._types import Array, Indices

_VISITS = 1.15  # how many leaves a new row blends, on average


class Tree(NamedTuple):
    splits: Array  # as in `Leaves`
    members: Array  # (leaves, members): the halo, farthest first, and then the leaf's own rows
    n_halo: Indices


class _Node(NamedTuple):
    rows: Indices  # its own come last
    distances: Array  # squared
    n_own: int


def column_stretch(X: Array, links: Array, kernel: Kernel) -> Array:
    """From some rows, and what is left of the kernel among them."""
    strengths = np.square(links) * (1 - np.eye(len(X)))
    strengths /= strengths.sum() or 1
    U = np.clip(X, *np.quantile(X, [0.01, 0.99], axis=0))
    U -= U.mean(axis=0)
    linked, overall = 2 * (strengths.sum(axis=1) @ U**2 - (U * matmul(strengths, U)).sum(axis=0)), 2 * U.var(axis=0)
    for k in () if kernel.categories is None else np.flatnonzero(kernel.categories):
        differ = X[:, k, None] != X[:, k]
        linked[k], overall[k] = strengths[differ].sum(), differ.mean()
    overall[~kernel.reads(X.shape[1]) | (np.ptp(U, axis=0) == 0)] = np.inf
    return np.sqrt(np.maximum(1 / (linked + TRACE * overall + TINY) - 1 / (overall + TINY), 0))


def _direction(sample: Array, stretch: Array, categories: Array | None) -> Array:
    """The weights w for which w·x is the rows' position along their first principal direction."""
    stretch, offsets = stretch.copy(), sample - sample[0]
    for k in () if categories is None else np.flatnonzero(categories):
        # Any two codes are 1 apart, however far apart their numbers are.
        shares = np.unique(sample[:, k], return_counts=True)[1] / len(sample)
        stretch[k] *= np.sqrt((1 - shares @ shares) / 2) / (offsets[:, k].std() or 1)
    offsets = np.clip(offsets * stretch, -1e6, 1e6)
    return leading_direction(offsets) * stretch


def grow_tree(X: Array, stretch: Array, categories: Array | None, n_leaves: int, n_members: int) -> Tree:
    """For at least two leaves. `n_members` is at least a leaf's own rows, and at most all rows."""
    leaves_below = np.ones(2 * n_leaves - 1, np.intp)
    for index in reversed(range(n_leaves - 1)):
        leaves_below[index] = leaves_below[2 * index + 1] + leaves_below[2 * index + 2]
    blended = _VISITS ** (1 / np.log2(n_leaves)) - 1  # the share of a node's rows that go both ways
    splits, nodes = np.empty((n_leaves - 1, X.shape[1] + 1)), {0: _Node(np.arange(len(X)), np.zeros(len(X)), len(X))}

    def split(index: int) -> None:
        rows, distances, n_own = nodes.pop(index)
        own = np.arange(len(rows) - n_own, len(rows))
        direction = _direction(X[rows[thinned(own, 2 * GLIMPSE_ROWS)]], stretch, categories)
        positions = np.concatenate(
            [X.take(rows[part], axis=0) @ direction for part in row_slices(len(rows), X.shape[1])]
        )
        cut = n_own * leaves_below[2 * index + 1] // leaves_below[index]
        own = own[np.argpartition(positions[own], cut)]
        border = (positions[own[:cut]].max() + positions[own[cut]]) / 2
        positions -= border
        n_blended = int(blended * n_own)
        width = 2 * np.partition(np.abs(positions[own]), n_blended)[n_blended]
        # Many rows that tie on the border all go one way. If they went both, some would reach every leaf below.
        tie = LOOSE_TIE * (1 + abs(border))
        width, side = (width, 1) if width > tie else (tie, -1)
        splits[index] = *direction / width, side / 2 - border / width
        for child, side, its_own in ((2 * index + 1, 1, own[:cut]), (2 * index + 2, -1, own[cut:])):
            outside = distances + np.square(np.maximum(side * positions, 0))
            outside[its_own] = np.inf
            n_halo = min(n_members * int(leaves_below[child]), len(rows)) - len(its_own)
            nearest = np.argpartition(outside, n_halo) if child < len(splits) else np.argsort(outside)
            chosen = np.concatenate([nearest[:n_halo][::-1], its_own])
            outside[its_own] = 0
            nodes[child] = _Node(rows[chosen], outside[chosen], len(its_own))

    for level in range(int(n_leaves - 1).bit_length()):
        parallel_map(split, range(2**level - 1, min(2 ** (level + 1), n_leaves) - 1))
    leaves = [nodes[index] for index in range(n_leaves - 1, 2 * n_leaves - 1)]
    members = np.array([leaf.rows for leaf in leaves], np.int32)
    return Tree(splits, members, n_members - np.array([leaf.n_own for leaf in leaves]))
