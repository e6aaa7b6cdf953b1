"""The stages that only the switching regressions need."""

from functools import cached_property

import numpy as np

from elmfast._ext.fuzzy import clip, mix
from elmfast._ext.layers import Layer, evaluate, radial_layer
from elmfast._features.stages import Stage
from elmfast._types import Array


class Clip(Stage):
    """min(max(x, low), high)"""

    low: Array
    high: Array

    def __call__(self, X: Array) -> Array:
        return clip(X, self.low, self.high)


class Products(Stage):
    """One column per row of `factors`: the product of those entries of [1, x]."""

    factors: Array  # (columns, degree) integers in 0..inputs

    def __call__(self, X: Array) -> Array:
        padded = np.empty((len(X), X.shape[1] + 1))
        padded[:, 0], padded[:, 1:] = 1, X
        columns = padded.take(self.factors[:, 0], axis=1)
        for factor in self.factors.T[1:]:
            columns *= padded.take(factor, axis=1)
        return columns


class Proximity(Stage):
    """-power·log(‖x - c‖²) for each centre c, the squared distance held within [1e-300, 1e300]."""

    centers: Array  # (centres, inputs)
    power: float

    @cached_property
    def _negated_distances(self) -> Layer:
        return radial_layer(self.centers, "distance")

    def __call__(self, X: Array) -> Array:
        return -self.power * evaluate("log", np.minimum(np.maximum(-self._negated_distances.columns(X), 1e-300), 1e300))


class Mixture(Stage):
    """Σᵢ softmax(gate(x))ᵢ·models(x)ᵢ"""

    models: Stage  # to (rows, models·outputs): the first model's outputs, then the second's
    gate: Stage  # to (rows, models)

    def __call__(self, X: Array) -> Array:
        return mix(self.gate(X), self.models(X))
