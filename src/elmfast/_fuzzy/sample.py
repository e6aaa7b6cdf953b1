"""The rows on which the fuzzy models make their choices."""

from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._diagnosis.repeats import find_distinct
from elmfast._stages.core import Scale
from elmfast._types import Array, Indices


class Sample(NamedTuple):
    """Distinct rows. Their weights add up to about the weight of all rows."""

    indices: Indices
    X: Array
    weights: Array
    share: float  # of the rows of positive weight, before repeats were merged

    @classmethod
    def draw(cls, rows: Rows, scale: Scale, size: int, rng: np.random.Generator) -> "Sample":
        """Up to `size` rows, nothing is drawn, and neither the rows' order nor their repeats change the result."""
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        indices = np.flatnonzero(weights)
        weights, share = weights[indices], min(1.0, size / len(indices))
        if share < 1:
            # Priority sampling: heavy rows are sure to be taken, and light ones stand for those left out.
            priorities = weights / (1 - rng.random(len(weights)))
            ranked = np.argpartition(priorities, -size - 1)
            taken = np.sort(ranked[-size:])
            indices, weights = indices[taken], np.maximum(weights[taken], priorities[ranked[-size - 1]])
        block = rows.take(indices)
        distinct = find_distinct(block, scale)
        by_value = np.argsort(distinct.rank)
        first = distinct.first[by_value]
        return cls(indices[first], block.X[first], np.bincount(distinct.of_row, weights)[by_value], share)


def varying_inputs(X: Array, scale: Scale) -> Array:
    """The scaled inputs without the stuck ones; one column of zeros if all are stuck."""
    used = scale.factor != 0
    return scale(X).compress(used, axis=1) if used.any() else np.zeros((len(X), 1))
