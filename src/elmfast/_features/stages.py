"""The typed stages that every fitted model is made of. Each maps float64 rows to float64 rows.

Predicting, saving and ONNX export are written per stage, never per estimator.
"""

from functools import cached_property

import numpy as np

from elmfast._ext.layers import Layer, dense_layer, evaluate, radial_layer, rescale
from elmfast._records import Record
from elmfast._types import Array


class Stage(Record):
    def __call__(self, X: Array) -> Array:
        """Leaves X unchanged."""
        raise NotImplementedError


class Scale(Stage):
    """(x - shift)·factor"""

    shift: Array
    factor: Array

    def __call__(self, X: Array) -> Array:
        return rescale(X, self.shift, self.factor)


class Squash(Stage):
    """asinh(x) in the chosen columns; the others pass through."""

    chosen: Array  # (inputs,) bool

    def __call__(self, X: Array) -> Array:
        return np.where(self.chosen, evaluate("asinh", X.copy()), X)


class Dense(Stage):
    """activation(x·weights + bias)"""

    weights: Array  # (inputs, nodes)
    bias: Array
    activation: str = "identity"
    dtype: str = "float64"  # what it computes in; the arrays are float64

    @property
    def n_nodes(self) -> int:
        return len(self.bias)

    @cached_property
    def layer(self) -> Layer:
        return dense_layer(self.weights, self.bias, self.activation, self.dtype)

    def __call__(self, X: Array, scale: Scale | None = None) -> Array:
        return self.layer.columns(X, scale=scale)


class Radial(Stage):
    """One column per centre c: Σ_r weights[r]·k(gammas[r]·center_gammas[c]·‖x - c‖²)."""

    centers: Array  # (nodes, inputs)
    gammas: Array
    weights: Array
    kernel: str = "gaussian"
    center_gammas: Array | None = None  # Gaussian only
    dtype: str = "float64"

    @property
    def n_nodes(self) -> int:
        return len(self.centers)

    @cached_property
    def layer(self) -> Layer:
        return radial_layer(self.centers, self.kernel, self.gammas, self.weights, self.center_gammas, self.dtype)

    def __call__(self, X: Array, scale: Scale | None = None) -> Array:
        return self.layer.columns(X, scale=scale)


class Expansion(Stage):
    """nodes(x)·coefficients + bias, without building the nodes' columns."""

    nodes: Dense | Radial
    coefficients: Array  # (nodes, outputs)
    bias: Array

    @cached_property
    def _packed(self) -> tuple[Array, Array]:
        return self.nodes.layer.pack_coefficients(self.coefficients), -self.bias

    def __call__(self, X: Array, scale: Scale | None = None) -> Array:
        return self.nodes.layer.apply(X, *self._packed, scale)


class Chain(Stage):
    """The stages in turn. A layer applies the `Scale` before it as it reads the rows, which saves a pass."""

    stages: tuple[Stage, ...] = ()

    def __call__(self, X: Array) -> Array:
        scale = None
        for stage in self.stages:
            if isinstance(stage, (Expansion, Dense, Radial)):
                X, scale = stage(X, scale), None
            else:
                X = X if scale is None else scale(X)
                X, scale = (X, stage) if isinstance(stage, Scale) else (stage(X), None)
        return X if scale is None else scale(X)


class Sum(Stage):
    """The branches' outputs, added."""

    branches: tuple[Stage, ...]

    def __call__(self, X: Array) -> Array:
        total = self.branches[0](X)
        for branch in self.branches[1:]:
            total = total + branch(X)
        return total


def chain(*stages: Stage) -> Chain:
    """A flat chain."""
    return Chain(tuple(inner for stage in stages for inner in (stage.stages if isinstance(stage, Chain) else (stage,))))
