"""Cheap tests of what a kernel has missed, on its leave-one-out residuals. They only suggest where to search next.

Each statistic is standard normal where nothing was missed.
"""

import numpy as np

from elmfast._types import Array, Indices


def _beyond_chance(n_tests: int) -> float:
    """The largest of this many standard normals passes it about once in 200 times."""
    return float(np.sqrt(2 * np.log(40 * n_tests)))


def _standardised(rows: Array) -> Array:
    """Each row centred, and of unit length."""
    centered = rows - rows.mean(axis=1, keepdims=True)
    return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-150)


def telling_columns(columns: Array, residuals: Array) -> Indices:
    """Those that are correlated with the residuals, or whose squares are: sure independence screening (Fan and Lv,
    2008). The most telling come first."""
    columns, errors = _standardised(columns), _standardised(residuals.T).T
    correlations = np.hstack([columns @ errors, _standardised(columns**2) @ errors])
    scores = np.abs(correlations).max(axis=1) * np.sqrt(len(errors))
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > _beyond_chance(correlations.size))]


def rippled_column(columns: Array, residuals: Array) -> int | None:
    """The one along which neighbours' residuals agree in sign far too often, as they do under a finer scale than the
    kernel has. This is the runs test of Wald and Wolfowitz."""
    signs = np.sign(residuals - np.median(residuals, axis=0))[np.argsort(columns, axis=1)]
    scores = np.einsum("kit,kit->kt", signs[:, 1:], signs[:, :-1]) / np.sqrt(len(residuals))
    return int(scores.max(axis=1).argmax()) if scores.size and scores.max() > _beyond_chance(scores.size) else None
