"""How much the predictions depend on each input.

Give one input the values that it has in other rows, and take the mean squared change of the predictions. That is twice
the input's total effect in Sobol's sense (Jansen's estimator): what it explains alone and together with others.
"""

import numpy as np

from elmfast._numbers import ROUNDING
from elmfast._stages.core import Stage
from elmfast._types import Array, Indices

_PREDICTED_ROWS = 1024  # for each input, about


def importances(model: Stage, X: Array, origin: Indices) -> Array:
    """Shares that sum to 1. Columns of X that have the same `origin` among the user's columns move together."""
    rng, n_columns = np.random.default_rng(0), int(origin.max()) + 1
    repeats = max(1, min(_PREDICTED_ROWS, 64_000 // n_columns) // len(X))
    donors = X[np.concatenate([rng.permutation(len(X)) for _ in range(repeats)])]
    X = np.tile(X, (repeats, 1))
    usual = model(X)
    effects = np.array(
        [np.square(model(np.where(origin == column, donors, X)) - usual).mean(axis=0) for column in range(n_columns)]
    )
    # Each output counts alike, whatever its units. Changes at rounding level are none.
    totals = effects.sum(axis=0)
    moves = totals > ROUNDING**2 * np.square(usual).mean(axis=0)
    return (effects[:, moves] / totals[moves]).mean(axis=1) if moves.any() else np.full(n_columns, 1 / n_columns)
