"""For the models whose hidden layer is explicit."""

from typing import Any

from elmfast._estimators.base import Estimator
from elmfast._stages.basis import Basis
from elmfast._types import Array


class HasHiddenLayer(Estimator):
    basis_: Basis

    def hidden_layer(self, X: Any) -> Array:
        """H, the hidden nodes' outputs: (rows, nodes)."""
        self._require_fitted()
        return self._apply(lambda rows: self.basis_.nodes(self.basis_.inputs(rows)), X)
