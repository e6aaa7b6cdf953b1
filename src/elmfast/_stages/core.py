"""The typed stages that every fitted model is made of. Each maps float64 rows to float64 rows.

Predicting, saving and ONNX export are written per stage, never per estimator.
"""

from functools import cached_property
from typing import TypeAlias

import numpy as np

from elmfast._ext.layers import Layer, dense_layer, evaluate, radial_layer, rescale
from elmfast._records import Record
from elmfast._types import Array

Deferred: TypeAlias = "tuple[Scale | Dense, ...]"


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

    def __call__(self, X: Array, before: Deferred = ()) -> Array:
        return self.layer.columns(X, before=before)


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

    def __call__(self, X: Array, before: Deferred = ()) -> Array:
        return self.layer.columns(X, before=before)


class Expansion(Stage):
    """nodes(x)·coefficients + bias, without building the nodes' columns."""

    nodes: Dense | Radial
    coefficients: Array  # (nodes, outputs)
    bias: Array

    @cached_property
    def _packed(self) -> tuple[Array, Array]:
        return self.nodes.layer.pack_coefficients(self.coefficients), -self.bias

    def __call__(self, X: Array, before: Deferred = ()) -> Array:
        return self.nodes.layer.apply(X, *self._packed, before)


class Chain(Stage):
    """The stages in turn. Scales and dense layers run inside the layer after them, so their output is never stored."""

    stages: tuple[Stage, ...] = ()

    def __call__(self, X: Array) -> Array:
        return _run(*self.defer(X))

    def defer(self, X: Array) -> tuple[Array, Deferred]:
        """Run all but the stages at the end that a following layer can take over."""
        deferred: Deferred = ()
        for stage in self.stages:
            if isinstance(stage, Scale) and deferred and isinstance(deferred[-1], Scale):
                X, deferred = _run(X, deferred), (stage,)
            elif isinstance(stage, (Scale, Dense)):
                deferred += (stage,)
            elif isinstance(stage, (Expansion, Radial)):
                X, deferred = stage(X, deferred), ()
            else:
                X, deferred = stage(_run(X, deferred)), ()
        return X, deferred


def _run(X: Array, deferred: Deferred) -> Array:
    if not deferred:
        return X
    last, before = deferred[-1], deferred[:-1]
    return last(X, before) if isinstance(last, Dense) else last(_run(X, before))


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
    flat: tuple[Stage, ...] = ()
    for stage in stages:
        flat += stage.stages if isinstance(stage, Chain) else (stage,)
    return Chain(flat)
