"""Ways to deal the rows out to the models before the loop runs. The start decides which optimum it finds.

Each start is one label per row: its model, or -1 for none. U holds the rows' standardised inputs.
"""

from collections.abc import Iterator

import numpy as np

from elmfast._solvers.factor import row_squares
from elmfast._types import Array, Indices


def _nearest(points: Array, row: int, count: int) -> Indices:
    offsets = points - points[row]
    return np.argpartition(row_squares(offsets), count - 1)[:count]


def patches(U: Array, Y: Array, n_models: int, n_columns: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Endless starts in which each model begins on one small patch, and grows along whichever curve that lies on."""
    n_rows, points = len(U), np.hstack([U / np.sqrt(U.shape[1]), Y / np.sqrt(Y.shape[1])])
    # Unequal weights break most ties between rows on a grid, which rounding would otherwise decide.
    points *= rng.uniform(1, 1.1, points.shape[1])
    size = max(1, min(n_columns + 2, n_rows // (2 * n_models)), n_rows // (8 * n_models))
    while True:
        labels = np.full(n_rows, -1)
        for model, row in enumerate(rng.integers(n_rows, size=n_models)):
            labels[_nearest(points, int(row), size)] = model
        yield labels


def addition(errors: Array) -> Indices:
    """One more model, on the rows that fit worst."""
    new, least = errors.shape[1], errors.min(axis=1)
    return np.where(least > np.quantile(least, 1 - 0.5 / (new + 1)), new, errors.argmin(axis=1))


def exchanges(U: Array, errors: Array, rng: np.random.Generator) -> Iterator[Indices]:
    """Endless swaps of two models' rows beyond a place where they meet, so that curves that bounced apart now cross."""
    ranked = np.argsort(errors, axis=1)
    labels, second = ranked[:, 0], ranked[:, 1]
    gaps = errors[np.arange(len(U)), second]
    pairs = np.minimum(labels, second) * errors.shape[1] + np.maximum(labels, second)
    while True:
        row = int(gaps.argmin())
        # True crossings are the closest meetings, and would take every turn.
        around = _nearest(U, row, 1 + len(U) // 6)
        gaps[around[pairs[around] == pairs[row]]] = np.inf
        column = U[:, rng.integers(U.shape[1])]
        swapped = np.arange(errors.shape[1])
        swapped[[labels[row], second[row]]] = second[row], labels[row]
        yield np.where(column > column[row], swapped[labels], labels)
