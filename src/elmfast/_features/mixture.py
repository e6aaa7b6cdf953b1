"""The stages that only the switching regressions need."""

import numpy as np

from elmfast._features.stages import Stage
from elmfast._types import Array


class Clip(Stage):
    """min(max(x, low), high)"""

    low: Array
    high: Array

    def __call__(self, X: Array) -> Array:
        return np.minimum(np.maximum(X, self.low), self.high)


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

    def __call__(self, X: Array) -> Array:
        distances = np.empty((len(X), len(self.centers)))
        for i, center in enumerate(self.centers):
            offsets = X - center
            distances[:, i] = np.einsum("ij,ij->i", offsets, offsets)
        return -self.power * np.log(np.minimum(np.maximum(distances, 1e-300), 1e300))


class Mixture(Stage):
    """Σᵢ softmax(gate(x))ᵢ·models(x)ᵢ"""

    models: Stage  # to (rows, models·outputs): the first model's outputs, then the second's
    gate: Stage  # to (rows, models)

    def __call__(self, X: Array) -> Array:
        scores = self.gate(X)
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        outputs = self.models(X).reshape(*scores.shape, -1)
        return np.einsum("ij,ijk->ik", shares / shares.sum(axis=1, keepdims=True), outputs)
