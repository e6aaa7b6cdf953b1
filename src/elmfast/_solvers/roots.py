"""Least squares from R, the upper triangle in a QR of [A, B]. Unlike AᵀA it does not square the condition number."""

import numpy as np
from scipy.linalg import svd

from elmfast._data.blocks import BAND_ROWS
from elmfast._ext import linalg
from elmfast._ext.updates import absorb
from elmfast._invariants import require
from elmfast._numbers import EPSILON
from elmfast._solvers.factor import Cholesky, Factor, row_squares
from elmfast._threads import interruptibly
from elmfast._types import Array


def add_root(R: Array, other: Array) -> Array:
    """Overwrite R with the root of both sets of rows."""
    for start in range(0, len(other), BAND_ROWS):
        absorb(other[start : start + BAND_ROWS, start:], R[start:, start:])
    return R


def _decompose(A: Array) -> tuple[Array, Array, Array]:
    try:
        return interruptibly(lambda: np.linalg.svd(A, full_matrices=False), max(A.shape))  # SciPy's keeps the GIL
    except np.linalg.LinAlgError:  # the fast driver fails to converge on rare matrices
        return svd(A, full_matrices=False, check_finite=False, lapack_driver="gesvd")


def solve_root(R: Array, rcond: float, floor: float = 0.0) -> tuple[Array, Factor]:
    """A⁺B and the factor of AᵀA, from R's rows for A. Singular values up to max(rcond·σ₁, floor) count as 0."""
    upper, projected = R[:, : len(R)], R[:, len(R) :]
    sizes = np.sqrt(row_squares(upper))
    factor = Cholesky(np.ascontiguousarray(upper.T))
    # Frobenius norms bound σ₁ and 1/σₙ from above. When they show that nothing would be cut, the SVD is not needed.
    cutoff = max(rcond * np.linalg.norm(sizes), floor)
    if np.abs(upper.diagonal()).min() > cutoff and cutoff**2 * float(factor.inverse_diagonal().sum()) < 1:
        return factor.whiten(projected.T.copy(), transposed=True).T, factor
    rows = sizes >= EPSILON**1.25 * sizes.max()  # with few rows in A, most of R is far below rounding level
    require(rows.any(), "The values are too large to square.")
    left, values, right = _decompose(upper[rows])
    kept = values > max(rcond * values[0], floor)
    W = np.divide(right[kept], values[kept, None], order="C")
    return linalg.matmul(W.T, linalg.matmul(left[:, kept].T, projected[rows])), Factor(W)
