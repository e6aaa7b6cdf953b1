"""The cascaded hidden space: random nodes, compressed by PCA, refilled with fresh nodes, and compressed again.

Each compression is linear, so the last one is a linear map of all the random nodes together: one `Expansion`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from elmfast._choices import CascadeChoices, Choices
from elmfast._data.blocks import row_slices, stack_rows
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._ext.layers import Columns, rescale
from elmfast._fuzzy.polynomial import Polynomials
from elmfast._fuzzy.space import Space, within_reach
from elmfast._progress import progress
from elmfast._solvers.axes import axes_from, principal_axes
from elmfast._solvers.statistics import Statistics, measure
from elmfast._stages.core import Dense, Expansion, Scale, Stage, chain
from elmfast._stages.random_layer import RandomLayer
from elmfast._types import Array


def count_nodes(n_hidden: int, n_components: int, n_compressions: int) -> int:
    return n_hidden + max(n_compressions - 1, 0) * (n_hidden - n_components)


class _Compressor:
    """Holds the training rows' components, which each compression overwrites."""

    def __init__(self, rows: Rows, inputs: Stage, nodes: Dense, n_components: int) -> None:
        self.rows, self.inputs, self.nodes = rows, inputs, nodes
        self.buffer = np.empty((rows.n_rows, n_components))
        self.Z = self.buffer[:, :0]

    def _read(self, which: slice) -> Array:
        return self.inputs(self.rows.take(which).X)

    @cached_property
    def _all_nodes(self) -> Array:
        """In blocks of an eighth of the usual size, which stay in cache from one stage to the next."""
        return stack_rows(lambda which: self.nodes(self._read(which)), self.rows.n_rows, 8 * self.rows.n_inputs)

    def _at_once(self, fresh: Array) -> tuple[Array, Array]:
        table = np.hstack([fresh, self.Z])
        mean, _, axes = principal_axes(table, self.rows.weights, self.buffer.shape[1])
        self.buffer[:, : axes.shape[1]] = linalg.matmul(rescale(table, mean), axes)
        return mean, axes

    def _by_blocks(self, fresh: Dense, blocks: list[slice]) -> tuple[Array, Array]:
        """The fresh nodes are computed twice, and never stored."""
        weights = self.rows.weights
        parts = (measure(Columns(self.Z[at], layer=fresh.layer, inputs=self._read(at)), weights[at]) for at in blocks)
        mean, _, axes = axes_from(reduce(Statistics.merge, parts), self.buffer.shape[1])
        of_fresh = Expansion(fresh, axes[: fresh.n_nodes], -mean @ axes)
        for at in blocks:
            components = of_fresh(self._read(at))
            if self.Z.size:
                linalg.matmul(self.Z[at], axes[fresh.n_nodes :], components)
            self.buffer[at, : axes.shape[1]] = components
        return mean, axes

    def compress(self, new: slice) -> tuple[Array, Array]:
        """Replace Z by the leading components of [new nodes, Z], and return those columns' mean and axes."""
        fresh = Dense(self.nodes.weights[:, new], self.nodes.bias[new], self.nodes.activation)
        n_rows, width = self.rows.n_rows, fresh.n_nodes + self.Z.shape[1]
        if self.nodes.n_nodes <= self.rows.n_inputs:  # all the nodes take less room than X, and spare reading it again
            mean, axes = self._at_once(self._all_nodes[:, new])
        elif n_rows < width:
            mean, axes = self._at_once(fresh(self._read(slice(None))))
        else:
            mean, axes = self._by_blocks(fresh, row_slices(n_rows, width + self.rows.n_inputs))
        self.Z = self.buffer[:, : axes.shape[1]]
        return mean, axes


@dataclass(frozen=True)
class Cascade:
    """The first layer takes `n_hidden` of the nodes, and each later one the next `n_hidden - n_components`."""

    summary: Summary
    scale: Scale
    layer: RandomLayer  # all the nodes
    input_scale: float  # 0 stands for its limit, where the nodes are linear: the columns are then the inputs
    n_hidden: int
    n_components: int  # `n_hidden` leaves the nodes as they are

    def rescaled(self, input_scale: float) -> "Cascade":
        """Keep a small scale from shrinking the biases: near 0 a sigmoid has no quadratic term, only a cubic one."""
        return replace(
            self, input_scale=input_scale, layer=replace(self.layer, bias=self.layer.bias / min(input_scale, 1))
        )

    @property
    def first_layer(self) -> "Cascade":
        weights, bias = self.layer.weights[:, : self.n_hidden], self.layer.bias[: self.n_hidden]
        return replace(self, layer=replace(self.layer, weights=weights, bias=bias))

    def space(self, rows: Rows) -> Space:
        if not self.input_scale:
            return Polynomials(self.summary, self.scale, 1).space(rows)._replace(regressors=self)
        inputs, layer = within_reach(self.summary, self.scale), self.layer
        nodes = Dense(self.input_scale * layer.weights, self.input_scale * layer.bias, layer.activation)
        compressor = _Compressor(rows, inputs, nodes, min(self.n_components, rows.n_rows))
        if self.n_components == self.n_hidden:
            mean, axes = compressor.compress(slice(None))
            return Space(self, chain(inputs, nodes), mean, axes, compressor.Z)
        coefficients, bias = np.empty((0, 0)), np.empty(0)
        for end in progress(range(self.n_hidden, nodes.n_nodes + 1, self.n_hidden - self.n_components), "compressions"):
            mean, axes = compressor.compress(slice(len(coefficients), end))
            of_fresh, of_carried = np.split(axes, [end - len(coefficients)])
            coefficients = np.vstack([linalg.matmul(coefficients, of_carried), of_fresh]) if len(bias) else of_fresh
            bias = bias @ of_carried - mean @ axes
        hidden = chain(inputs, Expansion(nodes, coefficients, bias))
        return Space(self, hidden, np.zeros_like(bias), np.eye(len(bias)), compressor.Z)

    def choices(self, space: Space, weights: Array, bias: Array) -> Choices:
        return CascadeChoices(space.Z.shape[1], space.hidden, self.layer.weights, self.layer.bias, self.input_scale)
