"""The minimum-norm least-squares solution, by a QR that takes the longer side of the matrix a block at a time."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from elmfast._data.blocks import row_slices, stack_rows
from elmfast._data.tables import Table
from elmfast._ext import linalg
from elmfast._ext.layers import Columns
from elmfast._ext.updates import add_gram
from elmfast._memory import require_memory
from elmfast._numbers import EPSILON, HUGE
from elmfast._solvers.factor import factor_ridged
from elmfast._solvers.roots import solve_root
from elmfast._solvers.statistics import sum_rows
from elmfast._threads import use_threads
from elmfast._types import Array


def _unit_of(table: Table) -> float:
    """A power of two near its largest value: dividing by it is exact."""
    return float(np.ldexp(1.0, np.frexp(max(np.abs(table[which]).max() for which in row_slices(*table.shape)))[1] - 1))


def _root(A: Table, *B: Table) -> tuple[Array, float]:
    """The root of [A/unit, B], and the unit. It is 1 unless the products would leave the range of a float."""
    (m, n), width = A.shape, sum(table.shape[1] for table in (A, *B))
    require_memory(6 * n * width, "Use fewer rows or columns of A, or fewer columns of B")

    def root_in(unit: float) -> Array:
        def block(which: slice) -> Columns:
            return Columns(A[which] if unit == 1 else A[which] / unit, *(table[which] for table in B))

        return sum_rows(map(block, row_slices(m, width)), m, (n, width), "root")

    sizes = np.abs(root := root_in(1))
    if 1 / HUGE < min(sizes[:, :n].max(), sizes[:, n * len(B) :].max()) <= sizes.max() < HUGE:
        return root, 1
    return root_in(unit := _unit_of(A)), unit


def _solve_wide(transposed: Table, B: Array, rcond: float) -> Array:
    """With (AAᵀ)⁺ = WᵀW and Q = AᵀWᵀ, the solution is Q(QᵀQ)⁻¹WB.

    QᵀQ would be the identity but for rounding. Without it the residual would grow with the square of the condition.
    """
    root, unit = _root(transposed)
    factor = solve_root(root, rcond)[1]
    whitened = factor.whiten(B.T.copy())
    if not (rank := whitened.shape[1]):
        return np.zeros((transposed.shape[0], B.shape[1]))

    def rows_of_q(which: slice) -> Array:
        return factor.whiten(transposed[which] / unit)

    gram = np.zeros((rank, rank))
    for which in row_slices(*transposed.shape):
        add_gram(rows_of_q(which), gram)
    weights = factor_ridged(gram.copy, 0).solve(whitened).T / unit
    return stack_rows(lambda which: linalg.matmul(rows_of_q(which), weights), *transposed.shape)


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
        matrix, targets = Table(A, "A", False), Table(B, "B")
        m, n = matrix.shape
        if targets.shape[0] != m:
            raise ValueError(f"Inconsistent numbers of rows: A has {m} and B has {targets.shape[0]}.")
        cutoff = min(m, n) * EPSILON if rcond is None else float(rcond)
        if m >= n:
            root, unit = _root(matrix, targets)
            solution = solve_root(root, cutoff)[0] / unit
        else:
            for which in row_slices(m, n):
                matrix[which]  # reports a bad value at its place in A
            solution = _solve_wide(Table(A.T if issparse(A) else np.asarray(A).T, "A"), targets[:], cutoff)
    return np.ascontiguousarray(solution[:, 0] if targets.is_1d else solution)
