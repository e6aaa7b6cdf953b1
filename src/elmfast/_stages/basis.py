"""The columns that a linear solve combines, and the model that its coefficients make."""

from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._records import Record
from elmfast._stages.core import Chain, Dense, Expansion, Radial, Stage, Sum, chain
from elmfast._types import Array


class Basis(Record):
    """The columns [nodes(inputs(x)), links(x)] of raw rows x. Links are the inputs' direct path to the output."""

    inputs: Annotated[Stage, "inputs mapped"]
    nodes: Annotated[Dense | Radial, "mapped nodes"]
    links: Annotated[Stage, "inputs inputs"] | None = None

    def n_columns(self, n_inputs: int) -> int:
        return self.nodes.n_nodes + (0 if self.links is None else n_inputs)

    @cached_property
    def _chained(self) -> Chain:
        return chain(self.inputs)

    def hidden(self, X: Array) -> Array:
        return self.nodes(*self._chained.defer(X))

    def columns(self, X: Array) -> Array:
        hidden = self.hidden(X)
        return hidden if self.links is None else np.hstack([hidden, self.links(X)])

    def model(self, coefficients: Array, intercept: Array, beside: Stage | None = None) -> Stage:
        """From (columns, targets) coefficients. A stage `beside` the nodes sees their inputs, and adds its output."""
        of_nodes, of_links = coefficients[: self.nodes.n_nodes], coefficients[self.nodes.n_nodes :]
        expansion = Expansion(self.nodes, of_nodes, intercept)
        curved = chain(self.inputs, expansion if beside is None else Sum((expansion, beside)))
        if self.links is None:
            return curved
        return Sum((curved, chain(self.links, Dense(of_links, np.zeros_like(intercept)))))
