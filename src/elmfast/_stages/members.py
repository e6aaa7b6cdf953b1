"""Small networks side by side, each of which reads its inputs through a learned table."""

from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from elmfast._ext.training import Members, Network
from elmfast._invariants import require
from elmfast._records import Sizes
from elmfast._stages.core import Stage
from elmfast._stages.ranks import Ranks
from elmfast._types import Array, Indices


class Ensemble(Stage):
    """The sum of the members' outputs.

    Each input that is used becomes a position in the rows of each table from its start on. Its codes lie on the
    straight line between the two nearest rows. All go through dense layers, with x·sigmoid(x) after each but the last.
    """

    positions: Annotated[Ranks, "inputs used"]
    starts: Annotated[Indices, "used+1"]
    tables: Annotated[Array, "members knots codes"]
    layers: tuple[Annotated[Array, "members * *"], ...]  # each (members, inputs + 1, nodes), with the bias last
    dtype: Literal["float64", "float32"]

    def check(self, sizes: Sizes) -> None:
        ends_fit = self.starts[0] == 0 and self.starts[-1] == sizes["knots"]
        require(ends_fit and (self.starts[1:] > self.starts[:-1]).all(), "Ensemble.starts do not divide its tables")
        require(sizes["codes"] in (1, 2, 4) and len(self.layers) > 1, "an Ensemble has a shape that cannot be run")
        width = sizes["used"] * sizes["codes"]
        for layer in self.layers:
            require(layer.shape[1] == width + 1 and layer.shape[2] > 0, "Ensemble.layers do not follow each other")
            width = layer.shape[2]
        sizes["outputs"] = width

    def _network(self, member: int, last: Array) -> Network:
        layers = [*(layer[member] for layer in self.layers[:-1]), last]
        table, n_inputs = self.tables[member], len(self.starts) - 1
        embedding = self.starts, np.zeros(n_inputs, bool), table, np.zeros_like(table), np.ones(n_inputs)
        return Network([(layer[:-1], layer[-1]) for layer in layers], "silu", embedding, self.dtype)

    @cached_property
    def _members(self) -> Members:
        return Members([self._network(member, last) for member, last in enumerate(self.layers[-1])])

    def __call__(self, X: Array) -> Array:
        return self._members(self.positions(X))

    def hidden(self, X: Array) -> Array:
        """The members' top codes, side by side."""
        (n_members, n_rows, _), X = self.layers[-1].shape, self.positions(X)
        return np.hstack([Members([self._network(k, np.eye(n_rows, n_rows - 1))])(X) for k in range(n_members)])
