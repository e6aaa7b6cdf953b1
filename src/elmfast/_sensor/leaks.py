"""The lab's own column, left among the sensors. It holds each result from its sample on, and so leaks the answer."""

import warnings
from collections.abc import Hashable

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, evenly
from elmfast._numbers import LOOSE_TIE
from elmfast._sensor.export import Export
from elmfast._sensor.habits import FEW
from elmfast._sensor.lab import Lab
from elmfast._types import Array


def _agrees_in_rank(readings: Array, values: Array) -> bool:
    first, second = (np.searchsorted(np.sort(each), each) for each in (readings, values))
    return len(values) >= FEW and bool(np.sum((first - second) ** 2) < np.sum((second - second.mean()) ** 2) / 500)


def lab_columns(export: Export, lab: Lab) -> tuple[Hashable, ...]:
    """Those that equal the results, or mirror them and move only when the lab does. Other mirrors are only named."""
    lab = lab.during(export.times)
    times, values, _ = lab.take(evenly(len(lab.times), GLIMPSE_ROWS))
    if len(np.unique(values)) <= 2:
        return ()
    # A result may have been joined to the row before its sample, or to the one after.
    rows = np.array([np.searchsorted(export.times, times, "right") - 1, np.searchsorted(export.times, times)])
    copies: list[Hashable] = []
    for name, column in export.cells.items():
        if column.numbers is not None:
            readings = (whole := export.timeline.whole(column.numbers))[rows].astype(float)
            n_read = np.count_nonzero(~np.isnan(readings).all(axis=0))
            n_equal = np.count_nonzero((np.abs(readings - values) <= LOOSE_TIE * np.abs(values)).any(axis=0))
            mirrors = _agrees_in_rank(readings[0], values)
            is_held = mirrors and np.count_nonzero(np.diff(whole[whole == whole])) <= len(lab.times) < len(whole) / 2
            if is_held or n_equal > 0.9 * np.clip(n_read, min(FEW, len(values)), None):
                copies.append(name)
                warnings.warn(f"The sensor {name!r} holds the lab's own results, so it is left out.", stacklevel=2)
            elif mirrors:
                warnings.warn(
                    f"The sensor {name!r} mirrors the lab's results. If it is made from them, drop it.", stacklevel=2
                )
    if len(copies) == len(export.cells):
        raise ValueError("sensors holds nothing but the lab's own results.")
    return tuple(copies)
