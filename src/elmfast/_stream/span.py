"""The range of each input that the features were scaled for, and new features once an input has outgrown it."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from elmfast._data.summary import FAR, Summary
from elmfast._ext.updates import largest_gaps
from elmfast._records import Record
from elmfast._robust.deviation import robust_deviation
from elmfast._stages.basis import Basis
from elmfast._stages.core import Chain, Dense, Scale, Stage, chain
from elmfast._stages.ranks import Beside
from elmfast._types import Array

_WILD = 1 + 2 * FAR  # times the reach, which is about half of the range
_MOVED_ROWS = 8  # fewer may be bad cells
# How strongly the nodes take a new input, in turn. Nothing is known of its effect, and many nodes must stay free of it.
_STRENGTHS = (3.0, 1.0, 0.3, 0.0, 0.0, 0.0, 0.0)


class Span(Record):
    center: Annotated[Array, "inputs"]
    reach: Annotated[Array, "inputs", np.float64]  # each way. It is 0 for a stuck input, and infinite if unknown
    adjustable: Annotated[Array, "inputs", np.bool_]  # False where the user has set the input's scale

    @classmethod
    def of(cls, summary: Summary, n_rows: int, adjustable: Array) -> "Span":
        """A few rows show only a part of the range."""
        reach = np.maximum(summary.high - summary.mean, summary.mean - summary.low)
        return cls(summary.mean, reach * summary.varies * (1 + 10 / max(n_rows, 1)), adjustable)

    @cached_property
    def _per_wild(self) -> Array:
        return np.divide(1 / _WILD, self.reach, out=np.zeros(len(self.reach)), where=self.reach > 0)

    def wildness(self, X: Array) -> Array:
        """Above 1 for a row with a wild cell. A stuck input has none: it has no effect yet."""
        return largest_gaps(X, self.center, self._per_wild)

    def clipped(self, X: Array) -> Array:
        return np.clip(X, self.center - _WILD * self.reach, self.center + _WILD * self.reach)

    def grown(self, X: Array) -> "Span":
        """Itself, unless these rows have outgrown it."""
        gaps = np.abs(X - self.center)
        outgrown = (gaps > _WILD * self.reach + 1e-14 * np.abs(self.center)).sum(axis=0) >= _MOVED_ROWS
        if not outgrown.any():
            return self
        return replace(self, reach=np.where(outgrown, np.sort(gaps, axis=0)[-_MOVED_ROWS // 2], self.reach))


def _rescaled(scale: Scale, columns: Array, center: Array, factor: Array | float) -> Scale:
    return Scale(np.where(columns, center, scale.shift), np.where(columns, factor, scale.factor))


def _two_paths(inputs: Stage, center: Array) -> tuple[Scale, Chain, Scale]:
    """The inputs reach the nodes through a switch and the fit's stages, or else by a scale beside these."""
    if isinstance(inputs, Beside) and isinstance(inputs.left, Chain) and isinstance(inputs.right, Scale):
        switch, *fitted = inputs.left.stages
        assert isinstance(switch, Scale)
        return switch, chain(*fitted), inputs.right
    ones = np.ones(len(center))
    return Scale(center, ones), chain(Scale(-center, ones), inputs), Scale(center, 0 * ones)


def taking_up(basis: Basis, columns: Array, span: Span, X: Array, rng: np.random.Generator) -> Basis:
    """A basis in which these inputs count as much as the others do in the rows X.

    Each enters as its gap from the centre. That is 0 while it is stuck, so a dense layer's columns stay what they were.
    """
    switch, fitted, beside = _two_paths(basis.inputs, span.center)
    mapped, nodes = fitted(switch(X)), basis.nodes
    variances, width = mapped.var(axis=0), mapped.shape[1]
    strength = float(np.sqrt(variances @ variances / (variances.sum() or 1))) or 1.0
    per_reach = np.divide(1, span.reach, out=np.zeros(len(columns)), where=columns)
    added = columns[:, None] * rng.standard_normal((len(columns), nodes.n_nodes))
    added *= np.resize(_STRENGTHS, nodes.n_nodes)
    table = nodes.weights if isinstance(nodes, Dense) else nodes.centers.T
    usual_weight = robust_deviation(table[table != 0]) if table.any() else 1.0  # picked nodes are far steeper
    added *= usual_weight if isinstance(nodes, Dense) else strength
    if len(table) > width:
        added = np.where(columns[:, None], added, table[width:])
    table = np.concatenate([table[:width], added])
    nodes = replace(nodes, weights=table) if isinstance(nodes, Dense) else replace(nodes, centers=table.T.copy())
    switch, beside = (
        _rescaled(switch, columns, span.center, 0),
        _rescaled(beside, columns, span.center, strength * per_reach),
    )
    links = _rescaled(basis.links, columns, span.center, per_reach) if isinstance(basis.links, Scale) else basis.links
    return Basis(Beside(chain(switch, fitted), beside), nodes, links)
