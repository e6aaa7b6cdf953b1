"""Gaussian noise and gross outliers."""

from typing import Any

import numpy as np

from elmfast._data.tables import Table
from elmfast._types import Array, Seed


def make_sinc(n_samples: int = 200, *, snr: float | None = 20.0, random_state: Seed = None) -> tuple[Array, Array]:
    """The MCC-MKELM paper's test curve, sin(x)/x, under Gaussian noise.

    Parameters
    ----------
    n_samples : int
        Rows. x is uniform on [-10, 10]; the paper's range is lost, and this one is usual for ELMs.
    snr : float or None
        The curve's mean square over the noise's variance, in decibels. None adds no noise.
    random_state : int, NumPy generator or None
        One seed gives the same x at every `snr`.

    Returns
    -------
    X : array of shape (n_samples, 1)
    y : array of shape (n_samples,)
    """
    if not isinstance(n_samples, int | np.integer) or n_samples < 1:
        raise ValueError(f"n_samples must be an integer of at least 1; got {n_samples!r}.")
    if snr is not None and not np.isfinite(snr):
        raise ValueError(f"snr must be a finite number of decibels or None; got {snr!r}.")
    rng = np.random.default_rng(random_state)
    X = rng.uniform(-10, 10, (n_samples, 1))
    y = np.sinc(X[:, 0] / np.pi)
    if snr is not None:
        y += rng.normal(0, np.sqrt(np.mean(y**2) / 10 ** (snr / 10)), n_samples)
    return X, y


def add_outliers(
    y: Any, fraction: float = 0.1, *, size: float = 6.5, upward: float = 0.5, random_state: Seed = None
) -> tuple[Array, Array]:
    """Spoil some rows of a target, as wrong lab values would.

    Parameters
    ----------
    y : array of shape (rows,) or (rows, targets)
        It is not changed.
    fraction : float
        The share of rows to spoil, rounded to whole rows.
    size : float
        Each spoilt value moves up or down by 0.5 to 1.5 times this many standard deviations of its target
        (this many units, if the target is constant).
    upward : float
        The chance that a spoilt value moves up. Outliers on one side also bias a squared-loss fit.
    random_state : int, NumPy generator or None

    Returns
    -------
    y : array
        A spoilt copy.
    is_outlier : boolean array of shape (rows,)
    """
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must be a number in [0, 1]; got {fraction!r}.")
    if not 0 <= upward <= 1:
        raise ValueError(f"upward must be a number in [0, 1]; got {upward!r}.")
    if not 0 < size < np.inf:
        raise ValueError(f"size must be a positive number; got {size!r}.")
    table, rng = Table(y, "y"), np.random.default_rng(random_state)
    Y = table[:].copy()
    is_outlier = rng.permutation(len(Y)) < round(fraction * len(Y))
    shape = Y[is_outlier].shape
    unit = np.where(np.ptp(Y, axis=0) > 0, Y.std(axis=0), 1)
    Y[is_outlier] += size * unit * np.where(rng.random(shape) < upward, 1, -1) * rng.uniform(0.5, 1.5, shape)
    return Y[:, 0] if table.is_1d else Y, is_outlier
