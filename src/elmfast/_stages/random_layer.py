"""The ELM's random hidden layer."""

from math import sqrt
from typing import Any

import numpy as np

from elmfast._records import Record
from elmfast._stages.core import Dense, Radial
from elmfast._stages.kernel import Kernel
from elmfast._types import Array

ACTIVATIONS = ("sigmoid", "tanh", "relu", "sine", "rbf")


class RandomLayer(Record):
    """With scaled inputs u and variable weights λ, H = g(input_scale·(λu·weights + mean(λ)·bias)).

    For "rbf" the weights' columns are centres w, and H = exp(-input_scale·bias·‖λu - λw‖²).
    """

    weights: Array  # (inputs, nodes)
    bias: Array
    activation: Any  # one of ACTIVATIONS

    @classmethod
    def draw(cls, used: Array, n_hidden: int, activation: str, rng: np.random.Generator) -> "RandomLayer":
        """Only the `used` inputs draw weights, so a stuck column does not change the others'."""
        n_used, radial = int(np.count_nonzero(used)), activation == "rbf"
        bias = rng.uniform(0.25, 0.75, n_hidden) / (n_used or 1) if radial else rng.standard_normal(n_hidden)
        weights = np.zeros((len(used), n_hidden))
        weights[used] = rng.standard_normal((n_used, n_hidden)) / (1 if radial else sqrt(n_used))
        return cls(weights, bias, activation)

    def nodes(self, input_scale: float, variable_weights: Array | None, dtype: Any) -> Dense | Radial:
        """The stage that takes λu."""
        if self.activation == "rbf":
            centers = self.weights.T * (1.0 if variable_weights is None else variable_weights)
            return Radial(centers, Kernel.gaussian(input_scale), self.bias, dtype)
        bias = input_scale * self._bias_weight(variable_weights) * self.bias
        return Dense(input_scale * self.weights, bias, self.activation, dtype)

    def _bias_weight(self, variable_weights: Array | None) -> float:
        if variable_weights is None or not (used := self.weights.any(axis=1)).any():
            return 1.0
        return float(variable_weights[used].mean()) or 1.0

    def followed_by(self, table: Array, input_scale: float, variable_weights: Array | None) -> "RandomLayer":
        """With more nodes, whose pre-activations at this scale are λu·table[:-1] + table[-1]."""
        weights = np.hstack([self.weights, table[:-1] / input_scale])
        bias_weight = RandomLayer(weights, self.bias, self.activation)._bias_weight(variable_weights)
        return RandomLayer(weights, np.append(self.bias, table[-1] / (input_scale * bias_weight)), self.activation)

    def unit_scale(self, V: Array) -> float:
        """The input_scale at which these rows of λu give pre-activations of about unit size."""
        if self.activation == "rbf":
            return 1 / (2 * float(V.var(axis=0).sum() * self.bias.mean()) or 1)
        return 1 / (float(np.sqrt(V.var(axis=0) @ np.square(self.weights).mean(axis=1))) or 1)
