"""The real samples in a lab column that a historian has filled."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from elmfast._diagnosis.filling import corners, holds_values, run_starts, with_hidden_samples
from elmfast._sensor.lab import Lab
from elmfast._sensor.relevance import CLEARLY_LIKELIER
from elmfast._types import Array

Filling: TypeAlias = Literal["", "forward", "backward", "by straight lines"]


def _corners(lab: Lab) -> Array | None:
    """The lines may be straight from row to row, or in time."""
    found = corners(lab.values)
    if found is None and len(lab.times) > 2 and np.ptp(steps := np.diff(lab.times)):
        found = corners(lab.values[0] + np.cumsum(np.append(0, np.diff(lab.values) / steps * np.median(steps))))
    return found


def _without_a_cut_start(is_sample: Array, is_padding: bool = False) -> Array:
    """A column that was cut out of a longer one begins between two samples."""
    gaps = np.diff(np.flatnonzero(is_sample))
    if len(gaps) > 2 and (is_padding or gaps[0] < np.quantile(gaps[1:], 0.1)):
        is_sample[0] = False
    return is_sample


def real_samples(lab: Lab, filling: Filling) -> Lab:
    if filling in ("forward", "backward") and len(lab.times):
        way = 1 if filling == "forward" else -1
        y = lab.values[::way]
        is_sample = _without_a_cut_start(run_starts(y[:, None]))
        return lab.take((with_hidden_samples(is_sample, y) if is_sample.sum() > 2 else is_sample)[::way])
    if filling and (found := _corners(lab)) is not None:
        _without_a_cut_start(found, lab.values[0] == lab.values[1])
        _without_a_cut_start(found[::-1], lab.values[-1] == lab.values[-2])
        return lab.take(found)
    return lab


def _repeats_by_rounding(y: Array) -> bool:
    """A slow value that is reported coarsely moves by one step at a time, and sometimes in successive samples."""
    changes = np.flatnonzero(np.diff(y))
    steps = np.abs(np.diff(y)[changes])
    return bool(np.median(steps) < 2.5 * np.median(np.diff(np.unique(y))) and np.mean(np.diff(changes) == 1) > 0.05)


def find_filling(lab: Lab, misfit: Callable[[Lab], float]) -> Filling:
    """`misfit` is the negative log likelihood of some samples. Forward filling is the usual kind, so it wins a tie."""
    if len(lab.times) and holds_values(lab.values[:, None]) and not _repeats_by_rounding(lab.values):
        forward, backward = (misfit(real_samples(lab, filling)) for filling in ("forward", "backward"))
        return "backward" if backward < forward - CLEARLY_LIKELIER else "forward"
    return "" if _corners(lab) is None else "by straight lines"
