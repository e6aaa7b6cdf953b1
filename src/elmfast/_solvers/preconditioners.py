"""A cheap stand-in for the inverse of A = SKS + alpha·I, where S holds the square roots of the rows' weights.

A few columns F with K ≈ FFᵀ carry the wide scales. What they leave links only rows that are near each other. So each
row is predicted from its nearest neighbours, and those regressions are the rows of a sparse G with
GᵀG ≈ (A - SFFᵀS)⁻¹ (Vecchia's approximation). Without neighbours, GᵀG is I/alpha. Woodbury's identity then inverts
A ≈ SFFᵀS + (GᵀG)⁻¹ through a matrix as small as FᵀF.
"""

import numpy as np
from scipy.sparse import csr_array

from elmfast._data.blocks import row_slices
from elmfast._ext import linalg
from elmfast._ext.layers import neighborhoods, rescale, whiten_locally
from elmfast._ext.runtime import parallel_map
from elmfast._solvers.factor import at_unit_size, factor_ridged
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._types import Array, Indices

_FEW_VECTORS = 3
_STRIP = 64  # directions at a time


def find_neighbors(points: Array) -> Indices:
    """Each point's neighbourhood among those before it in a random order, so that sorted rows do no harm."""
    order = np.random.default_rng(0).permutation(len(points))
    found = np.empty_like(order, shape=(shuffled := neighborhoods(points[order])).shape)
    found[order] = order[shuffled]
    return found


def _times(vectors: Array, matrix: Array) -> Array:
    """vectors·matrix in the matrix's precision. BLAS is faster on a few vectors one at a time."""

    def product(unit: Array) -> Array:
        parts = np.split(unit, len(unit)) if len(unit) <= _FEW_VECTORS else [unit]
        return np.vstack([linalg.matmul(part, matrix) for part in parts])

    return at_unit_size(product, vectors, matrix.dtype)


class LowRank:
    """Maps rows of right sides, and leaves them unchanged."""

    def __init__(self, pivots: PivotedCholesky, neighbors: Indices | None, root: Array, alpha: float) -> None:
        self.factor, self.root, self.alpha = pivots.factor, root, alpha
        n, rank = self.factor.shape
        gram, entries = np.zeros((rank, rank)), []
        for which in row_slices(n, rank // 2 + 1):
            strip = self.factor[which]
            if neighbors is None:
                strip = rescale(strip, row_scale=root[which] / np.sqrt(alpha), out=np.empty_like(strip))
            else:
                layer, centers = pivots.nodes.layer, pivots.nodes.centers
                rows, strip = whiten_locally(layer, centers, neighbors[which], self.factor, pivots.n_links, root, alpha)
                entries.append(rows.ravel())
            gram += linalg.syrk(strip.T)
        self.core = factor_ridged(gram.copy, 1.0)
        self.sparse = None
        if neighbors is not None:
            starts = np.arange(n + 1) * neighbors.shape[1]
            self.sparse = csr_array((np.concatenate(entries), neighbors.ravel(), starts), (n, n))

    def _local_inverse(self, vectors: Array) -> Array:
        return vectors / self.alpha if self.sparse is None else (self.sparse.T @ (self.sparse @ vectors.T)).T

    def __call__(self, vectors: Array) -> Array:
        loadings = self.core.solve(_times(self._local_inverse(vectors) * self.root, self.factor))
        return self._local_inverse(vectors - _times(loadings, self.factor.T) * self.root)

    def inverse_diagonal(self) -> Array:
        """Needs neighbours."""
        assert self.sparse is not None
        (n, rank), dtype = self.factor.shape, self.factor.dtype
        sparse, root = self.sparse.astype(dtype), self.root.astype(dtype)[:, None]
        directions = self.core.whiten(np.eye(rank)).astype(dtype)

        def explained(start: int) -> Array:
            columns = sparse.T @ (sparse @ (linalg.matmul(self.factor, directions[:, start : start + _STRIP]) * root))
            return np.einsum("ij,ij->i", columns, columns, dtype=np.float64)

        local = np.bincount(self.sparse.indices, np.square(self.sparse.data), n)
        return local - sum(parallel_map(explained, range(0, directions.shape[1], _STRIP)))
