"""Inputs that training saw at only a few settings, as on a grid of experiments.

Held-out rows then stand on the same settings as their neighbours, and say nothing of the error between two settings.
There the model's own bend is the measure: how far it strays from a straight line is about how little it can know.
"""

from typing import Annotated

import numpy as np

from elmfast._data.blocks import thinned
from elmfast._records import Record
from elmfast._stages.core import Stage
from elmfast._types import Array

_MOST_SETTINGS = 16
_ROWS_PER_SETTING = 3
_PROBES = 48


class GridInput(Record):
    column: Annotated[int, "[0, inputs)"]
    values: Annotated[Array, "settings"]  # ascending
    bend: Annotated[Array, "outputs"]  # the error to expect halfway between two of them

    def variance(self, X: Array) -> Array:
        """(rows, targets), and 0 on a setting."""
        share = np.interp(X[:, self.column], self.values, np.arange(len(self.values))) % 1
        return np.outer(4 * share * (1 - share), self.bend) ** 2


def settings_of(model: Stage, X: Array, is_number: Array) -> tuple[GridInput, ...]:
    """From training rows X."""
    glimpse = np.sort(thinned(X, 4 * _MOST_SETTINGS), axis=0)
    counts = 1 + np.count_nonzero(np.diff(glimpse, axis=0), axis=0)
    found, probes = [], thinned(X, _PROBES)
    for column in np.flatnonzero(is_number & (counts > 2) & (counts <= _MOST_SETTINGS))[:_PROBES]:
        values = np.unique(X[:, column])
        if len(values) <= min(_MOST_SETTINGS, len(X) / _ROWS_PER_SETTING):
            gaps, moved = np.arange(len(probes)) % (len(values) - 1), np.tile(probes, (3, 1))
            low, high = values[gaps], values[gaps + 1]
            moved[:, column] = np.concatenate([low, (low + high) / 2, high])
            at_low, halfway, at_high = np.split(model(moved), 3)
            found.append(
                GridInput(int(column), values, np.sqrt(np.square(halfway - (at_low + at_high) / 2).mean(axis=0)))
            )
    return tuple(found)
