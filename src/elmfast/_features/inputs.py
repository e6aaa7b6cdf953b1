"""The stages between raw units and a model's nodes."""

import numpy as np

from elmfast._data.summary import Summary
from elmfast._features.stages import Scale, Squash, Stage, chain
from elmfast._records import Record
from elmfast._types import Array


def standard_scale(summary: Summary, standardize: bool = True) -> Scale:
    if standardize:
        return Scale(summary.mean, summary.inverse_deviation)
    return Scale(np.zeros_like(summary.mean), np.ones_like(summary.mean))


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


def correlation_weights(X: Array, Y: Array, weights: Array | None) -> Array:
    """|ρ| of each input with the target (the mean over several targets), scaled to sum to 1."""
    inputs, targets = (standard_scale(Summary.of(A, weights))(A) for A in (X, Y))
    strength = np.abs(inputs.T @ (targets if weights is None else targets * weights[:, None])).mean(axis=1)
    return strength / strength.sum() if strength.any() else np.full(X.shape[1], 1 / X.shape[1])
