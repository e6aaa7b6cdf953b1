"""The stages between raw units and a model's nodes."""

from operator import add

import numpy as np

from elmfast._data.rows import Rows
from elmfast._data.summary import Summary, summarise_inputs
from elmfast._ext.linalg import matmul
from elmfast._records import Record
from elmfast._stages.core import Dense, Scale, Squash, Stage, chain
from elmfast._stages.ranks import Beside, Ranks
from elmfast._types import Array, Indices

SQUASHING_ROWS = 4  # of a transform


def standard_scale(summary: Summary, standardize: bool = True) -> Scale:
    if standardize:
        return Scale(summary.mean, summary.inverse_deviation)
    return Scale(np.zeros(len(summary.mean)), np.ones(len(summary.mean)))


class InputMap(Record):
    """Scale each input, squash the heavy-tailed ones, weigh them, and perhaps whiten them. Codes pass unchanged.

    Column j of `transform` starts with (location, knee, center, spread) on the scaled input u, which becomes
    (asinh((u - location)/knee) - center)/spread. A knee of 0 leaves the input as it is. Any further rows are
    directions: the weighed numbers are then replaced by their inner products with these, and the codes follow.
    """

    scale: Scale
    variable_weights: Array | None = None
    transform: Array | None = None  # (4 + directions, inputs)
    linear_weight: float = 0.0
    categories: Array | None = None  # (inputs,) bool, if any input holds codes
    ranks: Ranks | None = None  # more columns, for a rough term

    @property
    def is_code(self) -> Array:
        return np.zeros(len(self.scale.shift), bool) if self.categories is None else self.categories

    @property
    def weights(self) -> Array:
        return np.ones(len(self.scale.shift)) if self.variable_weights is None else self.variable_weights

    @property
    def n_directions(self) -> int:
        return 0 if self.transform is None else len(self.transform) - SQUASHING_ROWS

    @property
    def origins(self) -> Indices:
        """The input that each column of `smooth` stands for, or -1 for a direction."""
        if not self.n_directions:
            return np.arange(len(self.scale.shift))
        return np.concatenate([np.full(self.n_directions, -1), np.flatnonzero(self.is_code)])

    @property
    def smooth(self) -> Stage:
        scale, weights = self.scale, self.variable_weights
        if self.categories is not None:
            scale = Scale(np.where(self.categories, 0, scale.shift), np.where(self.categories, 1, scale.factor))
            weights = None if weights is None else np.where(self.categories, 1, weights)
        stage: Stage = scale if weights is None else Scale(scale.shift, scale.factor * weights)
        if self.transform is None:
            return stage
        if (chosen := (self.transform[1] > 0) & ~self.is_code).any():
            location, knee, center, spread = np.where(
                chosen, self.transform[:SQUASHING_ROWS], [[0.0], [1.0], [0.0], [1.0]]
            )
            last = Scale(center, (1.0 if weights is None else weights) / spread)
            stage = chain(scale, Scale(location, 1 / knee), Squash(chosen), last)
        if not self.n_directions:
            return stage
        origins = self.origins
        turn = 1.0 * (np.arange(len(chosen))[:, None] == origins)
        turn[:, origins < 0] = (self.transform[SQUASHING_ROWS:] * ~self.is_code).T
        return chain(stage, Dense(turn, np.zeros(len(origins))))

    @property
    def stage(self) -> Stage:
        return self.smooth if self.ranks is None else Beside(self.smooth, self.ranks)

    @property
    def links(self) -> Scale | None:
        """Columns whose inner product is the kernel's linear term. They are neither squashed nor weighed."""
        if not self.linear_weight:
            return None
        # An input that the user has switched off stays off.
        used = ~self.is_code & (self.weights != 0)
        return Scale(self.scale.shift, self.scale.factor * used * np.sqrt(self.linear_weight))


def correlation_weights(rows: Rows) -> Array:
    """|ρ| of each input with the target (the mean over several targets), scaled to sum to 1."""
    inputs = standard_scale(summarise_inputs(rows))
    targets = standard_scale(rows.map_merge(lambda block: Summary.of(block.Y, block.weights), Summary.merge))
    sums = rows.map_merge(lambda block: matmul(inputs(block.X).T, targets(block.Y) * block.weights[:, None]), add)
    strength = np.abs(sums).mean(axis=1)
    return strength / strength.sum() if strength.any() else np.full(rows.n_inputs, 1 / rows.n_inputs)
