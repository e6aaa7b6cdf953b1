"""The public functions that work on arrays alone. They import no scikit-learn."""

from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from elmfast._data.cells import as_frame, column_names
from elmfast._data.tables import Table, is_plain
from elmfast._memory import require_memory
from elmfast._robust.correntropy import DEVIATIONS_PER_BANDWIDTH, gaussian_weights
from elmfast._robust.deviation import robust_deviation
from elmfast._stages.kernel import Kernel
from elmfast._threads import use_threads
from elmfast._types import Array


def _per_scale(values: Any, name: str) -> Array:
    try:
        array = np.array(values, np.float64, ndmin=1)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or array.size == 0 or not all(map(isfinite, array.tolist())):
        raise ValueError(f"{name} must be a finite number or a sequence of them; got {values!r}.")
    return array


def gaussian_gram(X: Any, Z: Any = None, *, gamma: Any, weights: Any = None) -> Array:
    """The Gaussian kernel matrix at one scale or several: Σ_r weights[r]·exp(-gamma[r]·‖x - z‖²).

    Parameters
    ----------
    X : array-like of shape (n, inputs)
    Z : array-like of shape (m, inputs), default X
    gamma : float or sequence of float
        The scales, each at least 0.
    weights : sequence of float, default 1/R for R scales

    Returns
    -------
    float64 array of shape (n, m)
        Terms below the smallest normal number, 2.2e-308, are 0.
    """
    gammas = _per_scale(gamma, "gamma")
    if min(gammas.tolist()) < 0:
        raise ValueError(f"gamma must be at least 0; got {gamma!r}.")
    amplitudes = np.array([1 / len(gammas)] * len(gammas)) if weights is None else _per_scale(weights, "weights")
    if len(amplitudes) != len(gammas):
        raise ValueError(f"weights must have one value for each of the {len(gammas)} scales in gamma; got {weights!r}.")
    rows = X if is_plain(X) else Table(X, "X", False)[:]
    centers = rows if Z is None or Z is X else Z if is_plain(Z) else Table(Z, "Z", False)[:]
    if rows.shape[1] != centers.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} columns and Z has {centers.shape[1]}.")
    if centers is not rows and (names := column_names(as_frame(X))) and column_names(as_frame(Z)) not in (None, names):
        raise ValueError("X and Z must have the same column names, in the same order.")
    require_memory(len(rows) * len(centers), "Pass X in blocks of rows")
    with use_threads(None):
        gram = Kernel.gaussian(gammas, amplitudes).gram(rows, centers)
    if centers is rows:
        np.fill_diagonal(gram, amplitudes.sum())  # a row's distance to itself comes out near 0, not at it
    return gram


def correntropy_weights(residuals: Any, bandwidth: float | str = "auto") -> Array:
    """Each row's weight under the correntropy loss: exp(-r²/2σ²).

    Parameters
    ----------
    residuals : array-like of shape (rows,) or (rows, targets)
        With several targets, r is the norm of the row.
    bandwidth : float or "auto"
        σ, in the residuals' units. "auto" is three robust deviations of the residuals.

    Returns
    -------
    float64 array of shape (rows,)
    """
    automatic = isinstance(bandwidth, str) and bandwidth == "auto"
    if not (automatic or (isinstance(bandwidth, float | Real) and 0 < float(bandwidth) < np.inf)):
        raise ValueError(f"bandwidth must be 'auto' or a positive number; got {bandwidth!r}.")
    column = residuals[:, None] if type(residuals) is np.ndarray and residuals.ndim == 1 else residuals
    values = column if is_plain(column) else Table(residuals, "residuals")[:]
    sizes = values[:, 0] if values.shape[1] == 1 else np.linalg.norm(values, axis=1)
    return gaussian_weights(
        sizes, DEVIATIONS_PER_BANDWIDTH * robust_deviation(sizes) if automatic else float(bandwidth)
    )
