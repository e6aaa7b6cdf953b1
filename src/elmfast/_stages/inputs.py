"""The stages between raw units and a model's nodes."""

from functools import partial
from operator import add

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._data.summary import Summary, summarise_inputs
from elmfast._ext.layers import rescale
from elmfast._ext.linalg import matmul
from elmfast._records import Record
from elmfast._stages.core import Scale, Squash, Stage, chain
from elmfast._types import Array


def standard_scale(summary: Summary, standardize: bool = True) -> Scale:
    if standardize:
        return Scale(summary.mean, summary.inverse_deviation)
    return Scale(np.zeros(len(summary.mean)), np.ones(len(summary.mean)))


class InputMap(Record):
    """Scale each input, squash the heavy-tailed ones, and weigh them.

    Column j of `transform` is (location, knee, center, spread) on the scaled input u, which becomes
    (asinh((u - location)/knee) - center)/spread. A knee of 0 leaves the input as it is.
    """

    scale: Scale
    variable_weights: Array | None = None
    transform: Array | None = None  # (4, inputs)
    linear_weight: float = 0.0

    @property
    def stage(self) -> Stage:
        weights = 1.0 if self.variable_weights is None else self.variable_weights
        if self.transform is None or not self.transform[1].any():
            return self.scale if self.variable_weights is None else Scale(self.scale.shift, self.scale.factor * weights)
        chosen = self.transform[1] > 0
        location, knee, center, spread = np.where(chosen, self.transform, [[0.0], [1.0], [0.0], [1.0]])
        return chain(self.scale, Scale(location, 1 / knee), Squash(chosen), Scale(center, weights / spread))

    @property
    def links(self) -> Scale | None:
        """Columns whose inner product is the kernel's linear term. They are neither squashed nor weighed."""
        if not self.linear_weight:
            return None
        # An input that the user has switched off stays off.
        used = 1.0 if self.variable_weights is None else self.variable_weights != 0
        return Scale(self.scale.shift, self.scale.factor * used * np.sqrt(self.linear_weight))


def _summarise_targets(block: Block) -> Summary:
    return Summary.of(block.Y, block.weights)


def _cross_sums(inputs: Scale, targets: Scale, block: Block) -> Array:
    return matmul(inputs(block.X).T, rescale(block.Y, targets.shift, targets.factor, block.weights))


def correlation_weights(rows: Rows) -> Array:
    """|ρ| of each input with the target (the mean over several targets), scaled to sum to 1."""
    inputs = standard_scale(summarise_inputs(rows))
    targets = standard_scale(rows.map_merge(_summarise_targets, Summary.merge))
    strength = np.abs(rows.map_merge(partial(_cross_sums, inputs, targets), add)).mean(axis=1)
    return strength / strength.sum() if strength.any() else np.full(rows.n_inputs, 1 / rows.n_inputs)
