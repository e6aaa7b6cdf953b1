"""Rows from several curves at once."""

import numpy as np

from elmfast._types import Array, Seed
from elmfast.datasets._noise import add_outliers


def _check(noise: float, outliers: float, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be an integer of at least 1; got {count!r}.")
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a number of at least 0; got {noise!r}.")
    if not 0 <= outliers <= 1:
        raise ValueError(f"outliers must be a number in [0, 1]; got {outliers!r}.")


def _observe(
    X: Array, curves: Array, labels: Array, noise: Array, outliers: float, rng: np.random.Generator, return_truth: bool
) -> tuple[Array, ...]:
    y, is_outlier = add_outliers(curves[np.arange(len(X)), labels] + noise, outliers, random_state=rng)
    return (X, y, np.where(is_outlier, -1, labels), curves) if return_truth else (X, y)


def make_two_parabolas(
    n_samples: int = 200,
    *,
    noise: float = 0.5,
    outliers: float = 0.0,
    random_state: Seed = None,
    return_truth: bool = False,
) -> tuple[Array, ...]:
    """The CHS-FCR paper's set C (eq. 17): -2 + x - x²/32 and 18 - x + x²/32, for x uniform on [8, 24].

    Parameters
    ----------
    n_samples : int
        Rows, which come from the two curves in turn.
    noise : float
        The noise is uniform on [-noise, noise].
    outliers : float
        The share of rows that `add_outliers` spoils.
    random_state : int, NumPy generator or None
    return_truth : bool
        Also return `labels` and `curves`.

    Returns
    -------
    X : array of shape (n_samples, 1)
    y : array of shape (n_samples,)
    labels : array of shape (n_samples,)
        The curve that each row came from, or -1 for an outlier.
    curves : array of shape (n_samples, 2)
        Every curve at every row, without noise.
    """
    _check(noise, outliers, n_samples=n_samples)
    rng = np.random.default_rng(random_state)
    X = rng.uniform(8, 24, (n_samples, 1))
    curves = np.hstack([-2 + X - X**2 / 32, 18 - X + X**2 / 32])
    return _observe(
        X, curves, np.arange(n_samples) % 2, rng.uniform(-noise, noise, n_samples), outliers, rng, return_truth
    )


def make_crossing_curves(
    n_samples: int = 300,
    *,
    noise: float = 0.1,
    outliers: float = 0.0,
    random_state: Seed = None,
    return_truth: bool = False,
) -> tuple[Array, ...]:
    """Two curves that cross at x = 0: 2·sin(x) and x²/4 - x, for x uniform on [-2.5, 2.5].

    Parameters
    ----------
    n_samples : int
        Rows, which come from the two curves in turn.
    noise : float
        The deviation of the Gaussian noise.
    outliers : float
        The share of rows that `add_outliers` spoils.
    random_state : int, NumPy generator or None
    return_truth : bool
        Also return `labels` and `curves`.

    Returns
    -------
    X : array of shape (n_samples, 1)
    y : array of shape (n_samples,)
    labels : array of shape (n_samples,)
        The curve that each row came from, or -1 for an outlier.
    curves : array of shape (n_samples, 2)
        Every curve at every row, without noise.
    """
    _check(noise, outliers, n_samples=n_samples)
    rng = np.random.default_rng(random_state)
    X = rng.uniform(-2.5, 2.5, (n_samples, 1))
    curves = np.hstack([2 * np.sin(X), X**2 / 4 - X])
    return _observe(X, curves, np.arange(n_samples) % 2, rng.normal(0, noise, n_samples), outliers, rng, return_truth)


def make_regimes(
    n_samples: int = 3000,
    n_inputs: int = 5,
    n_regimes: int = 3,
    *,
    noise: float = 0.3,
    outliers: float = 0.0,
    random_state: Seed = None,
    return_truth: bool = False,
) -> tuple[Array, ...]:
    """Linear regimes that depend on x: a row is in the regime whose random direction it lies furthest along.

    One call draws the regimes too, so split its rows to get a test set.

    Parameters
    ----------
    n_samples, n_inputs, n_regimes : int
        The inputs are standard normal. Slopes and intercepts are normal, with a deviation of 3.
    noise : float
        The deviation of the Gaussian noise.
    outliers : float
        The share of rows that `add_outliers` spoils.
    random_state : int, NumPy generator or None
    return_truth : bool
        Also return `labels` and `curves`.

    Returns
    -------
    X : array of shape (n_samples, n_inputs)
    y : array of shape (n_samples,)
    labels : array of shape (n_samples,)
        The curve that each row came from, or -1 for an outlier.
    curves : array of shape (n_samples, n_regimes)
        Every curve at every row, without noise.
    """
    _check(noise, outliers, n_samples=n_samples, n_inputs=n_inputs, n_regimes=n_regimes)
    rng = np.random.default_rng(random_state)
    directions, slopes = rng.standard_normal((2, n_inputs, n_regimes))
    intercepts = rng.standard_normal(n_regimes)
    X = rng.standard_normal((n_samples, n_inputs))
    labels = np.argmax(X @ (directions / np.linalg.norm(directions, axis=0)), axis=1)
    return _observe(
        X, 3 * (X @ slopes + intercepts), labels, rng.normal(0, noise, n_samples), outliers, rng, return_truth
    )
