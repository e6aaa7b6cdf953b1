"""The columns that fuzzy models regress on, centred and seen along orthonormal axes.

Such axes change neither a ridge fit nor a distance. They leave out directions in which no row varies, so that there
are at most as many columns as rows.
"""

from typing import NamedTuple, Protocol

import numpy as np

from elmfast._choices import Choices
from elmfast._data.rows import Rows
from elmfast._data.summary import NEAR, Summary
from elmfast._ext import linalg
from elmfast._stages.core import Chain, Clip, Dense, Expansion, Scale, Stage, chain
from elmfast._types import Array


class Regressors(Protocol):
    """What makes the columns."""

    def space(self, rows: Rows) -> "Space": ...

    def choices(self, space: "Space", weights: Array, bias: Array) -> Choices:
        """What is reported of models with these (columns, models·targets) weights."""


class Space(NamedTuple):
    regressors: Regressors
    hidden: Stage  # raw rows to the columns h
    mean: Array
    axes: Array  # (columns, components), orthonormal
    Z: Array  # (h - mean)·axes of the training rows

    def on_columns(self, coefficients: Array) -> tuple[Array, Array]:
        """From (outputs, 1 + components) coefficients to (columns, outputs) weights and a bias."""
        weights = linalg.matmul(self.axes, np.ascontiguousarray(coefficients[:, 1:].T))
        return weights, coefficients[:, 0] - self.mean @ weights


def followed_by(stage: Stage, weights: Array, bias: Array) -> Chain:
    """stage(x)·weights + bias, folded into the last step where that spares building its columns."""
    *first, last = chain(stage).stages
    if isinstance(last, Expansion):
        folded_bias = last.bias @ weights + bias
        return chain(*first, Expansion(last.nodes, linalg.matmul(last.coefficients, weights), folded_bias))
    if isinstance(last, Dense):
        return chain(*first, Expansion(last, weights, bias))
    return chain(stage, Dense(weights, bias))


def within_reach(summary: Summary, scale: Scale) -> Chain:
    """Scaled inputs that cannot drive a polynomial or a smooth expansion far from its training values."""
    return chain(scale, Clip(*scale(np.array(summary.widened(NEAR)))))
