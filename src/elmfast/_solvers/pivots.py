"""Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber): K ≈ FFᵀ from a few columns of K.

The diagonal of K - FFᵀ says how much of each row is still unexplained. Rows are drawn in proportion to it, a block at a
time, and each drawn row, a pivot, gives F one more column.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg.lapack import dpstrf

from elmfast._ext import linalg
from elmfast._numbers import TINY
from elmfast._solvers.factor import row_squares
from elmfast._stages.core import Radial
from elmfast._types import NO_INDICES, Array, Indices

# A proposal is dropped when the others of its block explain all but this share of it.
_NEWS = 0.02
# A share of K's diagonal below which what is left is mostly rounding.
_ROUNDING = {np.dtype(np.float64): 1e-10, np.dtype(np.float32): 1e-5}


class PivotedCholesky:
    """Of the kernel among `nodes.centers`. The links, which are exact columns of F, come before the pivots'."""

    def __init__(
        self, nodes: Radial, links: Array | None, weights: Array, capacity: int, dtype: DTypeLike, seed: int
    ) -> None:
        self.nodes, self.weights = nodes, weights
        self.n_links = self.rank = 0 if links is None else links.shape[1]
        self._columns = np.empty((nodes.n_nodes, self.n_links + capacity), dtype)
        self._columns[:, : self.n_links] = links
        self._generator = np.random.default_rng(seed)
        self._floor = _ROUNDING[np.dtype(dtype)] * nodes.kernel.diagonal
        self.pivots: Indices = NO_INDICES
        self.unexplained = np.full(nodes.n_nodes, float(nodes.kernel.diagonal))  # the diagonal of K - FFᵀ
        self._gains: list[tuple[int, float]] = []  # after each block: the pivots, and the weighted trace each took

    @property
    def factor(self) -> Array:
        return self._columns[:, : self.rank]

    @property
    def usually_unexplained(self) -> float:
        """The mean of what is left of K's diagonal, over the rows that are not pivots."""
        return float(self.unexplained.sum() / max(len(self.unexplained) - len(self.pivots), 1))

    @property
    def last_gain(self) -> float:
        """About the largest eigenvalue that is left."""
        return self._gains[-1][1]

    @property
    def decay(self) -> float:
        """The power of the rank by which the eigenvalues have lately been falling."""
        (then, earlier), (now, later) = self._gains[(len(self._gains) - 1) // 2], self._gains[-1]
        return max(0.0, np.log((earlier + TINY) / (later + TINY)) / np.log(now / then)) if now > then else 0.0

    def _propose(self) -> Indices:
        size = min(np.clip(len(self.pivots) // 2, 48, 144), self._columns.shape[1] - self.rank)
        urgency = np.where(self.unexplained > self._floor, self.unexplained * self.weights, 0)
        # The winners of an exponential race: unlike a cumulative sum's, they do not hang on rounding.
        speeds = urgency / self._generator.standard_exponential(len(urgency))
        fastest = np.argpartition(-speeds, min(size, len(speeds) - 1))[:size]
        return np.sort(fastest[speeds[fastest] > 0])

    def _unexplained_columns(self, chosen: Indices, rows: slice | Indices, out: Array) -> Array:
        known = self._columns[:, self.n_links : self.rank]
        nodes = self.nodes.take(chosen)
        nodes.layer.columns(self.nodes.centers[rows], out)
        return linalg.matmul(known[rows], known[chosen].T, out, -1) if known.size else out

    def grow(self) -> bool:
        """Add a block of pivots. False when F is full, or explains K to rounding."""
        proposed = self._propose()
        if not (size := len(proposed)):
            return False
        block = self._unexplained_columns(proposed, proposed, np.empty((size, size), self._columns.dtype))
        # Unequal scales settle the order of the pivots, which rounding would otherwise do.
        scales = np.linspace(1, 0.9, size) / np.sqrt(np.maximum(block.diagonal(), self._floor, dtype=np.float64))
        lower, order, count, _ = dpstrf(block * scales * scales[:, None], tol=_NEWS, lower=True)
        self.unexplained[proposed] = block.diagonal()
        if not count:
            return False
        order = order[:count] - 1
        chosen, lower = proposed[order], np.tril(lower[:count, :count]) / scales[order, None]
        new = self._unexplained_columns(chosen, slice(None), self._columns[:, self.rank : self.rank + count])
        linalg.solve_rows(np.ascontiguousarray(lower, new.dtype), new)
        gain = row_squares(new)
        self.unexplained = np.maximum(self.unexplained - gain, 0)
        self.unexplained[chosen] = 0
        self.pivots, self.rank = np.concatenate([self.pivots, chosen]), self.rank + count
        self._gains.append((len(self.pivots), float(gain @ self.weights) / count))
        return True
