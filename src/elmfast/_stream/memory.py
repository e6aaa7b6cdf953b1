"""The statistics of a stream's rows, with the older ones faded, and the choice of how fast to fade them.

For `forgetting="auto"` several memories learn the same rows. Each is scored on rows that it has not seen yet, and the
one with the least running error answers (Dawid's prequential principle).

No memory need step through the rows for that. With U the rows' whitened columns and r their residuals under the last
solve, let LLᵀ = I + UUᵀ and Lz = r. Row i's error, after the new rows before j, is then L[i, j:]·z[j:].
"""

from dataclasses import replace
from math import exp

import numpy as np
from scipy.linalg import solve_triangular

from elmfast._data.rows import Block
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._solvers.factor import EPSILON, add_to_diagonal, try_cholesky
from elmfast._solvers.statistics import Precision, Statistics, measure_basis
from elmfast._stages.basis import Basis
from elmfast._types import Array

_CANDIDATES = tuple(1 - 1 / rows for rows in (np.inf, 2048, 512, 128))  # a tie goes to the first
_LEAD = 16  # lab values come late, so a row is predicted without this many rows before it
_SCORED_ROWS = 512  # the running error looks back about so far


class Memory(Record):
    forgetting: float
    statistics: Statistics
    error: float = 0.0  # the running mean of the log squared error

    def check(self, sizes: Sizes) -> None:
        require(0 < self.forgetting <= 1 and 0 < self.statistics.weight < np.inf, "unsound Memory")

    def scored(self, whitened: Array, residuals: Array, weights: Array) -> "Memory":
        """After some new rows' errors."""
        # Raising each new row's weight is the same as fading all the others.
        root = np.sqrt(weights / self.forgetting ** np.arange(1, len(weights) + 1))[:, None]
        rows, errors = whitened * root, residuals
        if factor := try_cholesky(add_to_diagonal(rows @ rows.T, 1.0)):
            errors = (
                np.triu(np.tril(factor.lower), -_LEAD)
                @ solve_triangular(factor.lower, residuals * root, lower=True)
                / root
            )
        error = float(np.log(weights @ np.square(errors) + 1e-300).mean())
        return replace(self, error=error + (self.error - error) * exp(-len(weights) / _SCORED_ROWS))


def memories_of(statistics: Statistics, forgetting: float | None) -> tuple[Memory, ...]:
    """None is chosen by the running errors."""
    return tuple(Memory(factor, statistics) for factor in (_CANDIDATES if forgetting is None else (forgetting,)))


def after_rows(statistics: Statistics, basis: Basis, block: Block, forgetting: float) -> Statistics:
    """Each row ages the rows before it. No weight may be 0."""
    precision: Precision = "float64" if statistics.root is None else "root"
    if forgetting == 1:
        added = measure_basis(basis, block, precision)
    else:
        decay = forgetting ** np.arange(len(block.X) - 1.0, -1, -1)
        weights = (decay if block.weights is None else decay * block.weights) * (decay > EPSILON**2)
        added = replace(measure_basis(basis, block._replace(weights=weights), precision), count=round(decay.sum()))
    statistics = statistics.faded(forgetting ** len(block.X)).merge(added)
    if not np.isfinite(statistics.scatter.diagonal()).all():
        raise ValueError("X, y or sample_weight holds values too large to square.")
    return statistics
