"""The stages that only the switching regressions need."""

from collections.abc import Callable
from functools import cached_property
from itertools import takewhile
from operator import is_
from typing import Annotated

import numpy as np

from elmfast._data.blocks import stack_rows
from elmfast._ext.fuzzy import mix
from elmfast._ext.layers import Layer, distance_layer, evaluate
from elmfast._invariants import require
from elmfast._numbers import TINY
from elmfast._records import Sizes
from elmfast._stages.core import Stage, chain
from elmfast._types import Array

_INNER_COLUMNS = 256  # what a strip of rows is sized for


class Products(Stage):
    """One column per row of `factors`: the product of those entries of [1, x]."""

    factors: Annotated[Array, "outputs degree", np.signedinteger, "[0, inputs]"]

    def __call__(self, X: Array) -> Array:
        padded = np.empty((len(X), X.shape[1] + 1))
        padded[:, 0], padded[:, 1:] = 1, X
        columns = padded.take(self.factors[:, 0], axis=1)
        for factor in self.factors.T[1:]:
            columns *= padded.take(factor, axis=1)
        return columns


class Proximity(Stage):
    """-power·log(‖x - c‖²) for each centre c, the squared distance held within [1e-300, 1e300]."""

    centers: Annotated[Array, "outputs inputs"]
    power: Annotated[float, "(-inf, inf)"]

    @cached_property
    def _negated_distances(self) -> Layer:
        return distance_layer(self.centers)

    def __call__(self, X: Array) -> Array:
        return -self.power * evaluate(
            "log", np.minimum(np.maximum(-self._negated_distances.columns(X), TINY), 1 / TINY)
        )


class Mixture(Stage):
    """Σᵢ softmax(gate(x))ᵢ·models(x)ᵢ"""

    models: Annotated[Stage, "inputs columns"]  # the first model's outputs, then the second's
    gate: Annotated[Stage, "inputs models"]

    def check(self, sizes: Sizes) -> None:
        sizes["outputs"], rest = divmod(sizes["columns"], sizes["models"])
        require(rest == 0, "a Mixture's gate does not match its models")

    @cached_property
    def _branches(self) -> tuple[Stage, Stage, Stage]:
        """What both begin with, which runs once, then the rest of each."""
        models, gate = chain(self.models).stages, chain(self.gate).stages
        shared = len(list(takewhile(bool, map(is_, models[:-1], gate[:-1]))))
        return chain(*models[:shared]), chain(*models[shared:]), chain(*gate[shared:])

    def _mix(self, X: Array) -> Array:
        shared, models, gate = self._branches
        X = shared(X)
        return mix(gate(X), models(X))

    def __call__(self, X: Array) -> Array:
        return in_strips(self._mix, X)


def in_strips(function: Callable[[Array], Array], X: Array) -> Array:
    """For stages whose inner columns may far outnumber the inputs, by which the caller has sized X."""
    return stack_rows(lambda which: function(X[which]), len(X), _INNER_COLUMNS)
