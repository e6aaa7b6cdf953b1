"""Many small kernel models, one on each leaf of a tree, so that a row meets only the centres near it."""

from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._ext.layers import LeafLayers
from elmfast._invariants import require
from elmfast._memory import fits_in_memory
from elmfast._records import Sizes
from elmfast._stages.core import Radial, Stage
from elmfast._types import Array


class Leaves(Stage):
    """Σ_leaves share(x)·Σ_j coefficients[leaf, j]·k(x, centre members[leaf, j]).

    Node i has the children 2i + 1 and 2i + 2, and the nodes after the last split are the leaves. A split (w, b) sends
    clip(w·x + b, 0, 1) of a row's share to its second child, and the rest to the first. So most rows reach one leaf,
    and those near a border blend two or more, which leaves no seam.
    """

    splits: Annotated[Array, "splits inputs+1"]
    nodes: Annotated[Radial, "inputs centers"]
    members: Annotated[Array, "splits+1 members", np.int32, "[0, centers)"]
    coefficients: Annotated[Array, "splits+1 members outputs"]

    def check(self, sizes: Sizes) -> None:
        require(self.nodes.center_gammas is None, "leaves cannot have a gamma for each centre")
        size = self.nodes.layer_bytes(sizes["members"]) * len(self.members)
        require(fits_in_memory(size), "its leaves need more memory than this process may use")

    @cached_property
    def _layers(self) -> LeafLayers:
        return LeafLayers(self.splits, self.nodes, self.members, self.coefficients)

    def __call__(self, X: Array) -> Array:
        return self._layers.apply(X)
