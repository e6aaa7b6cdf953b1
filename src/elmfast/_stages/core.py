"""The typed stages that every fitted model is made of. Each maps float64 rows to float64 rows.

Predicting, saving and ONNX export are written per stage, never per estimator.
"""

from functools import cached_property
from typing import Annotated, Literal, TypeAlias

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS
from elmfast._ext.columns import clip
from elmfast._ext.layers import Layer, dense_layer, join_columns, radial_layer, rescale
from elmfast._invariants import check_record, require
from elmfast._memory import fits_in_memory
from elmfast._records import Record, Sizes
from elmfast._stages.kernel import PROFILES, Kernel
from elmfast._types import Array

Deferred: TypeAlias = "tuple[Scale | Dense, ...]"


class Stage(Record):
    def __call__(self, X: Array) -> Array:
        """Leaves X unchanged."""
        raise NotImplementedError

    def output_width(self, n_inputs: int) -> int:
        """Check the stage for rows of this width. Its shapes name its own "outputs", or else it keeps the width."""
        require(type(self) is not Stage, "a stage is of no kind")
        return check_record(self, {"inputs": n_inputs}).get("outputs", n_inputs)


class Scale(Stage):
    """(x - shift)·factor"""

    shift: Annotated[Array, "inputs"]
    factor: Annotated[Array, "inputs"]

    def __call__(self, X: Array) -> Array:
        return rescale(X, self.shift, self.factor)


class Clip(Stage):
    """min(max(x, low), high)"""

    low: Annotated[Array, "inputs"]
    high: Annotated[Array, "inputs"]

    @cached_property
    def _limits(self) -> list[Array]:
        """Repeated for several rows, so that even a narrow table is checked with whole vectors."""
        return [np.tile(limit, (1 + GLIMPSE_ROWS // len(limit), 1)) for limit in (self.low, self.high)]

    def __call__(self, X: Array) -> Array:
        return clip(X, *self._limits)


class Bound(Clip):
    """As `Clip`, but a value that lies further than `reach` outside the limits is no reading, and becomes `fill`."""

    reach: Annotated[Array, "inputs"]
    fill: Annotated[Array, "inputs"]

    def __call__(self, X: Array) -> Array:
        clipped = super().__call__(X)
        return X if clipped is X else np.where(np.abs(X - clipped) > self.reach, self.fill, clipped)


class Squash(Stage):
    """asinh(x) in the chosen columns; the others pass through."""

    chosen: Annotated[Array, "inputs", np.bool_]

    def __call__(self, X: Array) -> Array:
        return join_columns(X, X[:, :0], self.chosen)


class Dense(Stage):
    """activation(x·weights + bias)"""

    weights: Annotated[Array, "inputs outputs"]
    bias: Annotated[Array, "outputs"]
    activation: Literal["identity", "sigmoid", "tanh", "relu", "sine"] = "identity"
    dtype: Literal["float64", "float32"] = "float64"  # what it computes in; the arrays are float64

    @property
    def n_nodes(self) -> int:
        return len(self.bias)

    @cached_property
    def layer(self) -> Layer:
        return dense_layer(self.weights, self.bias, self.activation, self.dtype)

    def __call__(self, X: Array, before: Deferred = ()) -> Array:
        return self.layer.columns(X, before=before)


class Radial(Stage):
    """One column per centre c: the kernel's k(x, c), with every distance multiplied by center_gammas[c]."""

    centers: Annotated[Array, "outputs inputs"]
    kernel: Kernel
    center_gammas: Annotated[Array, "outputs", "[0, inf)"] | None = None
    dtype: Literal["float64", "float32"] = "float64"

    def check(self, sizes: Sizes) -> None:
        require(self.center_gammas is None or not self._n_waves, "wavelets cannot have a gamma for each centre")
        require(
            fits_in_memory(self.layer_bytes(self.n_nodes)), "its kernel needs more memory than this process may use"
        )

    @property
    def _n_waves(self) -> int:
        return sum(len(term.gammas) for term in self.kernel.terms if PROFILES[term.profile].frequency)

    def layer_bytes(self, n_nodes: int) -> int:
        """A layer keeps each centre once for each term, and its sines and cosines, in panels of up to 64 centres."""
        return 16 * (len(self.kernel.terms) + 4 * self._n_waves) * self.centers.shape[1] * (n_nodes + 64)

    def take(self, which: Array | slice) -> "Radial":
        """With some of the centres."""
        gammas = None if self.center_gammas is None else self.center_gammas[which]
        return Radial(self.centers[which], self.kernel, gammas, self.dtype)

    @property
    def n_nodes(self) -> int:
        return len(self.centers)

    @cached_property
    def layer(self) -> Layer:
        return radial_layer(self.centers, self.kernel, self.center_gammas, self.dtype)

    def __call__(self, X: Array, before: Deferred = ()) -> Array:
        return self.layer.columns(X, before=before)


class Expansion(Stage):
    """nodes(x)·coefficients + bias, without building the nodes' columns."""

    nodes: Annotated[Dense | Radial, "inputs nodes"]
    coefficients: Annotated[Array, "nodes outputs"]
    bias: Annotated[Array, "outputs"]

    @cached_property
    def _packed(self) -> tuple[Array, Array]:
        return self.nodes.layer.pack_coefficients(self.coefficients), -self.bias

    def __call__(self, X: Array, before: Deferred = ()) -> Array:
        return self.nodes.layer.apply(X, *self._packed, before)


class Chain(Stage):
    """The stages in turn. Scales and dense layers run inside the layer after them, so their output is never stored."""

    stages: tuple[Stage, ...] = ()

    def output_width(self, n_inputs: int) -> int:
        require(isinstance(self.stages, tuple), "Chain.stages is not a tuple")
        for stage in self.stages:
            n_inputs = stage.output_width(n_inputs)
        return n_inputs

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

    branches: Annotated[tuple[Annotated[Stage, "inputs outputs"], ...], "branches"]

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
