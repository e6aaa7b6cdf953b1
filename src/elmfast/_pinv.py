"""The minimum-norm least-squares solution, by a QR that takes the longer side of the matrix a block at a time."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from elmfast._data.rows import row_slices, stack_rows
from elmfast._data.tables import Table
from elmfast._ext import linalg
from elmfast._ext.layers import Columns
from elmfast._ext.updates import add_gram
from elmfast._memory import require_memory
from elmfast._solvers.factor import EPSILON, factor_ridged
from elmfast._solvers.roots import solve_root
from elmfast._solvers.statistics import sum_rows
from elmfast._threads import use_threads
from elmfast._types import Array

_SQUARABLE = 1e60


def _unit_of(largest: float) -> float:
    """A power of two near `largest`: dividing by it is exact."""
    return float(np.ldexp(1.0, np.frexp(largest)[1] - 1))


def _largest(table: Table) -> float:
    return max(float(np.abs(table.read(which)).max()) for which in row_slices(*table.shape))


def _root(A: Table, B: Table | None = None, b_unit: float = 1) -> tuple[Array, float]:
    """The root of [A/unit, B/b_unit], and the unit. It is 1 unless A's squares would leave the range of a float."""
    (m, n), n_targets = A.shape, 0 if B is None else B.shape[1]
    require_memory(8 * 6 * n * (n + n_targets), "Use fewer rows or columns of A, or fewer columns of B")

    def root_in(unit: float) -> Array:
        def block(which: slice) -> Columns:
            left = A.read(which) if unit == 1 else A.read(which) / unit
            return Columns(left) if B is None else Columns(left, B.read(which) / b_unit)

        return sum_rows(map(block, row_slices(m, n + n_targets)), m, (n, n + n_targets), "root")

    root = root_in(1)
    if 1 / _SQUARABLE < np.abs(root[:, :n]).max() < _SQUARABLE:
        return root, 1
    unit = _unit_of(_largest(A))
    return root_in(unit), unit


def _solve_tall(A: Table, B: Table, rcond: float) -> Array:
    b_unit = _unit_of(_largest(B))
    root, unit = _root(A, B, b_unit)
    return solve_root(root, rcond)[0] * (b_unit / unit)


def _solve_wide(transposed: Table, B: Table, rcond: float) -> Array:
    """With (AAᵀ)⁺ = WᵀW and Q = AᵀWᵀ, the solution is Q(QᵀQ)⁻¹WB.

    QᵀQ would be the identity but for rounding. Without it the residual would grow with the square of the condition.
    """
    root, unit = _root(transposed)
    factor, b_unit = solve_root(root, rcond)[1], _unit_of(_largest(B))
    whitened = factor.whiten(np.divide(B.read(slice(None)).T, b_unit, order="C"))
    rank = whitened.shape[1]
    if rank == 0:
        return np.zeros((transposed.shape[0], B.shape[1]))

    def rows_of_q(which: slice) -> Array:
        return factor.whiten(transposed.read(which) / unit)

    gram = np.zeros((rank, rank))
    for which in row_slices(*transposed.shape):
        add_gram(rows_of_q(which), gram)
    weights = factor_ridged(gram.copy, 0).solve(whitened).T
    return stack_rows(lambda which: linalg.matmul(rows_of_q(which), weights), *transposed.shape) * (b_unit / unit)


def pinv_solve(A: Any, B: Any, *, rcond: float | None = None) -> Array:
    """Return A⁺B, the least-squares solution of smallest norm, without copying A or forming its pseudo-inverse.

    Parameters
    ----------
    A : array-like or sparse matrix of shape (m, n)
        Tall, wide or rank-deficient.
    B : array-like of shape (m,) or (m, k)
    rcond : float, optional
        Singular values up to `rcond` times the largest count as zero. The default is ``min(m, n)·eps``.

    Returns
    -------
    ndarray of shape (n,) or (n, k), in float64
    """
    if rcond is not None and not (isinstance(rcond, Real) and 0 <= rcond < np.inf):
        raise ValueError(f"rcond must be None or a number of at least 0; got {rcond!r}.")
    with use_threads(None):
        matrix, targets = Table(A, "A"), Table(B, "B", allow_1d=True)
        m, n = matrix.shape
        if targets.shape[0] != m:
            raise ValueError(f"Inconsistent numbers of rows: A has {m} and B has {targets.shape[0]}.")
        cutoff = min(m, n) * EPSILON if rcond is None else float(rcond)
        if m >= n:
            solution = _solve_tall(matrix, targets, cutoff)
        else:
            for which in row_slices(m, n):
                matrix.read(which)  # reports a bad value at its place in A
            solution = _solve_wide(Table(A.T if issparse(A) else np.asarray(A).T, "A"), targets, cutoff)
    return np.ascontiguousarray(solution[:, 0] if targets.is_1d else solution)
