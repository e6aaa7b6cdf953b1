"""Measures of spread that outliers do not move."""

import numpy as np

from elmfast._numbers import ROUNDING
from elmfast._types import Array

_MEDIAN_TO_DEVIATION = 1.4826  # for a normal distribution


def _median(ordered: Array) -> float:
    """Of sorted values. NumPy's own takes ten times as long on a few hundred."""
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def robust_deviation(residuals: Array) -> float:
    """The median size, as a normal deviation. It is positive even when most residuals are exactly 0."""
    sizes = np.sort(np.abs(residuals), axis=None)
    # Rounding errors count as 0. The largest sizes may be wild, so they do not say what is rounding.
    median, moved = _median(sizes), sizes[sizes > ROUNDING * sizes[int(0.7 * (len(sizes) - 1))]]
    if 2 * len(moved) > len(sizes):
        return _MEDIAN_TO_DEVIATION * median
    if len(moved) < max(3, len(sizes) / 10):  # too few to be the noise, so they are the outliers
        return float(moved[0]) / 100 if len(moved) else 1.0
    return _MEDIAN_TO_DEVIATION * _median(moved) * float(np.sqrt(len(moved) / len(sizes)))


def core_of(values: Array) -> tuple[float, float]:
    """The centre and deviation of the main cluster, found even if nearly half of the values lie off to one side."""
    ordered, half = np.sort(values), len(values) // 2
    lengths = ordered[half:] - ordered[: len(values) - half]
    start = int(np.argmin(lengths))
    center, deviation = _median(ordered[start : start + half + 1]), _MEDIAN_TO_DEVIATION * lengths[start] / 2
    for _ in range(4):
        core = ordered[np.abs(ordered - center) <= 2.6 * deviation]
        center = _median(core)
        deviation = _MEDIAN_TO_DEVIATION * _median(np.sort(np.abs(core - center)))
    return center, deviation
