"""The statistics of a stream's rows, with the older ones faded, and the choice of how fast to fade them.

For `forgetting="auto"` several memories learn the same rows. Each is scored on rows that it has not seen yet, and the
one with the least running error answers (Dawid's prequential principle).
"""

from dataclasses import replace
from math import exp
from typing import Annotated

import numpy as np

from elmfast._data.blocks import Block
from elmfast._numbers import EPSILON
from elmfast._records import Record
from elmfast._solvers.ridge_path import log_error
from elmfast._solvers.statistics import Precision, Statistics, measure_basis
from elmfast._stages.basis import Basis
from elmfast._stream.recent import CALIBRATING_ROWS
from elmfast._types import Array

_CANDIDATES = tuple(1 - 1 / rows for rows in (np.inf, 2048, 512, 128))  # a tie goes to the first


class Memory(Record):
    forgetting: Annotated[float, "(0, 1]"]
    statistics: Statistics
    error: float = 0.0  # the running mean of the log squared error, over about CALIBRATING_ROWS

    def scored(self, residuals: Array, weights: Array) -> "Memory":
        """After some new rows' errors."""
        error = float(log_error(weights @ np.square(residuals)))
        return replace(self, error=error + (self.error - error) * exp(-len(weights) / CALIBRATING_ROWS))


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
        weights = decay * block.weights * (decay > EPSILON**2)
        added = replace(measure_basis(basis, block._replace(weights=weights), precision), count=round(decay.sum()))
    statistics = statistics.faded(forgetting ** len(block.X)).merge(added)
    if not np.isfinite(statistics.scatter.diagonal()).all():
        raise ValueError("X, y or sample_weight holds values too large to square.")
    return statistics
