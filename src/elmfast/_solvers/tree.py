"""Cut rows into leaves of equal size, each with a halo of the nearest rows outside it.

A split should cut few of the kernel's links between rows. If linked pairs have a mean squared gap g along a column, and
all pairs have G, then the links fall off along it about as a Gaussian of precision 1/g - 1/G. Each column is stretched
by the root of that, and a node is split across the direction in which its rows then vary most.

A row's distance from a node is how far it lies beyond the splits above that node. Each node passes its nearest outside
rows down, so finding the halos costs little more than the splits.
"""

from typing import NamedTuple

import numpy as np

from elmfast._ext.linalg import matmul
from elmfast._ext.splitting import split_rows
from elmfast._numbers import LOOSE_TIE, TINY, TRACE
from elmfast._stages.kernel import Kernel
from elmfast._types import Array, Indices

_VISITS = 1.15  # how many leaves a new row blends, on average


class Tree(NamedTuple):
    splits: Array  # as in `Leaves`
    members: Array  # (leaves, members): the halo, farthest first, and then the leaf's own rows
    n_halo: Indices


def column_stretch(X: Array, links: Array, kernel: Kernel) -> Array:
    """From some rows, and what is left of the kernel among them."""
    np.fill_diagonal(strengths := np.square(links), 0)
    strengths /= strengths.sum() or 1
    U = np.clip(X, *np.sort(X, axis=0)[[len(X) // 100, -1 - len(X) // 100]])
    U -= U.mean(axis=0)
    linked, overall = 2 * (strengths.sum(axis=1) @ U**2 - (U * matmul(strengths, U)).sum(axis=0)), 2 * U.var(axis=0)
    for k in () if kernel.categories is None else np.flatnonzero(kernel.categories):
        differ = X[:, k, None] != X[:, k]
        linked[k], overall[k] = np.vdot(strengths, differ), np.count_nonzero(differ) / differ.size
    overall[~kernel.reads(X.shape[1]) | (np.ptp(U, axis=0) == 0)] = np.inf
    return np.sqrt(np.maximum(1 / (linked + TRACE * overall + TINY) - 1 / (overall + TINY), 0))


def grow_tree(X: Array, stretch: Array, categories: Array | None, n_leaves: int, n_members: int) -> Tree:
    """For at least two leaves. `n_members` is at least a leaf's own rows, and at most all rows."""
    is_code = np.zeros(len(stretch)) if categories is None else 1.0 * categories
    return Tree(
        *split_rows(X, stretch, is_code, n_leaves, n_members, _VISITS ** (1 / np.log2(n_leaves)) - 1, LOOSE_TIE)
    )
