"""Rows with a cell that training never saw: an unknown level, or a gap in a column that had none.

Such a cell could hold anything that the training rows hold. So it is given the values of several of them in turn, and
the interval is stretched over the intervals that result. A cell that hardly matters then costs little width.
"""

from collections.abc import Callable

import numpy as np

from elmfast._data.blocks import thinned
from elmfast._types import Array

_DONORS = 16


def widened(
    bounds: Callable[[Array], Array], training_rows: Array, coverage: float, rows: Array, unseen: Array | None
) -> Array:
    """`bounds` gives (rows, 2, targets), and so does this."""
    both = bounds(rows)
    if unseen is not None:
        which = np.flatnonzero(unseen.any(axis=1))
        donors, own, guessed = thinned(training_rows, _DONORS), rows[which], unseen[which]
        others = np.array([bounds(np.where(guessed, donor, own)) for donor in donors])
        both[which, 0] = np.minimum(both[which, 0], np.quantile(others[:, :, 0], (1 - coverage) / 2, axis=0))
        both[which, 1] = np.maximum(both[which, 1], np.quantile(others[:, :, 1], (1 + coverage) / 2, axis=0))
    return both


def seen_and_inside(contains: Callable[[Array], Array], rows: Array, unseen: Array | None) -> Array:
    return contains(rows) if unseen is None else contains(rows) & ~unseen.any(axis=1)
