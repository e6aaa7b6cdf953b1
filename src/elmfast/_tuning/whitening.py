"""Bring out the faint directions of strongly correlated inputs, such as the wavelengths of a spectrum.

Distances among raw spectra are almost all baseline, and the signal lies in principal components a thousand times
weaker. Component k, with deviation sₖ, is scaled by 1/√(sₖ² + floor²): those above the floor become equally strong, and
those below it, which are mostly noise, stay faint. The likelihood chooses the floor.
"""

import numpy as np

from elmfast._data.rows import evenly
from elmfast._ext.linalg import matmul
from elmfast._types import Array

_FLOORS = (0.1, 0.01, 0.001)  # of the largest deviation
_MOST_COMPONENTS = 64
_MOST_ROWS = 1024
_ROUNDING = 1e-6  # of the largest deviation


def principal_axes(U: Array) -> tuple[Array, Array]:
    """The leading components' deviations, and their (inputs, components) directions."""
    some = U[evenly(len(U), _MOST_ROWS)]
    some = (some - some.mean(axis=0)) / np.sqrt(len(some))
    is_wide = some.shape[1] > len(some)
    variances, axes = np.linalg.eigh(matmul(some, some.T) if is_wide else matmul(some.T, some))
    kept = np.flatnonzero(variances > _ROUNDING**2 * variances[-1])[::-1][:_MOST_COMPONENTS]
    deviations = np.sqrt(variances[kept])
    axes = some.T @ axes[:, kept] / deviations if is_wide else axes[:, kept]
    # An axis may come out either way round, and a random layer would notice.
    return deviations, axes * np.where(np.linspace(1, 2, len(axes)) ** 0.5 @ axes < 0, -1, 1)


def whitening_metrics(deviations: Array) -> list[Array]:
    """The components' squared weights, for each floor that has a component near or below it."""
    floors = [floor * deviations[0] for floor in _FLOORS if len(deviations)]
    return [1 / (deviations**2 + floor**2) for floor in floors if deviations[-1] < floor]
