"""What the ELM regressors and the ELM classifier share: a random hidden layer under a ridge solve."""

from typing import Any

import numpy as np

from elmfast._estimators.parameters import generator_from, is_auto
from elmfast._estimators.solved import SolvedModel
from elmfast._features.basis import Basis
from elmfast._features.inputs import InputMap
from elmfast._features.random_layer import RandomLayer
from elmfast._solvers.features import FeatureSolver
from elmfast._tuning.study import Study
from elmfast._types import Array, Seed


class ELMModel(SolvedModel):
    n_hidden: int | str
    activation: str
    input_scale: float | str
    direct_links: bool
    dtype: Any
    random_state: Seed

    def _tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.input_scale)

    def _make_solver(self, study: Study) -> FeatureSolver:
        n_hidden = 200 if is_auto(self.n_hidden) else int(self.n_hidden)
        layer = RandomLayer.draw(study.scale.factor != 0, n_hidden, self.activation, generator_from(self.random_state))
        self.input_scale_ = 1.0 if is_auto(self.input_scale) else float(self.input_scale)
        self.alpha_ = 0.01 if is_auto(self.alpha) else float(self.alpha)
        self.hidden_weights_, self.hidden_bias_ = layer.weights, layer.bias
        inputs = InputMap(study.scale, linear_weight=float(self.direct_links))
        self.basis_ = Basis(inputs.stage, layer.nodes(self.input_scale_, None, np.dtype(self.dtype).name), inputs.links)
        return FeatureSolver(study.rows, self.basis_, self.alpha_, self.fit_intercept)

    def hidden_layer(self, X: Any) -> Array:
        """H, the hidden nodes' outputs: (rows, nodes)."""
        self._require_fitted()
        return self._apply(lambda rows: self.basis_.nodes(self.basis_.inputs(rows)), X)
