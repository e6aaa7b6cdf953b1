"""What the ELM regressors and the ELM classifier share: a random hidden layer under a ridge solve."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from elmfast._diagnosis.study import Study
from elmfast._estimators.hidden_layer import HasHiddenLayer
from elmfast._estimators.parameters import given, is_auto, seed_from
from elmfast._estimators.requests import InputMapped
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.inputs import InputMap
from elmfast._stages.random_layer import RandomLayer
from elmfast._tuning.choose_kernel import choose_kernel
from elmfast._tuning.kernel_search import given_inputs
from elmfast._tuning.layer_search import choose_ridge, search_layer, widths_for
from elmfast._types import Seed


class ELMModel(InputMapped, HasHiddenLayer):
    _takes_dask: ClassVar[bool] = True

    n_hidden: int | str
    activation: str
    input_scale: float | str
    direct_links: bool
    hidden_weights: Any
    hidden_bias: Any
    dtype: Any
    random_state: Seed

    def _searches_width(self) -> bool:
        return is_auto(self.n_hidden) and self.hidden_weights is None and self.hidden_bias is None

    def _tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.input_scale) or self._searches_width() or self._learns_inputs()

    def _given_width(self, n_inputs: int) -> int:
        shapes = {
            "hidden_weights": None if self.hidden_weights is None else np.shape(self.hidden_weights),
            "hidden_bias": None if self.hidden_bias is None else np.shape(self.hidden_bias),
        }
        width = given(self.n_hidden) or next(shape[-1] for shape in shapes.values() if shape)
        for (name, shape), wanted in zip(shapes.items(), [(n_inputs, width), (width,)], strict=True):
            if shape not in (None, wanted):
                raise ValueError(f"{name} must have shape {wanted}, to match X and n_hidden; got {shape}.")
        if self.activation == "rbf" and self.hidden_bias is not None and np.min(self.hidden_bias) <= 0:
            raise ValueError("hidden_bias must be positive with activation='rbf': it holds the nodes' gammas.")
        return int(width)

    def _layer(self, study: Study, width: int, seed: int) -> RandomLayer:
        layer = RandomLayer.draw(study.scale.factor != 0, width, self.activation, np.random.default_rng(seed))
        if self.hidden_weights is not None:
            layer = replace(layer, weights=np.array(self.hidden_weights, np.float64, order="C"))
        return layer if self.hidden_bias is None else replace(layer, bias=np.array(self.hidden_bias, np.float64))

    def _input_map(self, study: Study) -> InputMap:
        request = self._input_request(study.rows.n_inputs, is_auto(self.input_scale))
        inputs = choose_kernel(study, request).inputs if request.learns_inputs else given_inputs(study, request)
        return replace(inputs, linear_weight=float(self.direct_links))

    def _make_solver(self, study: Study) -> FeatureSolver:
        inputs, dtype = self._input_map(study), np.dtype(self.dtype).type.__name__
        seed = seed_from(self.random_state)

        def basis_of(layer: RandomLayer, scale: float) -> Basis:
            return Basis(inputs.stage, layer.nodes(scale, inputs.variable_weights, dtype), inputs.links)

        widths = widths_for(study) if self._searches_width() else [self._given_width(study.rows.n_inputs)]
        scale, width = given(self.input_scale), widths[0]
        if scale is None or len(widths) > 1:
            step = 1.0 if scale else 3.0 if self.activation == "rbf" else 1.6
            start = scale or self._layer(study, width, seed).unit_scale(inputs.stage(study.trusted(256).block.X))
            scale, width, _ = search_layer(
                study, lambda s, w: basis_of(self._layer(study, w, seed), s), start, step, widths
            )
        layer = self._layer(study, width, seed)
        self.basis_ = basis_of(layer, scale)
        solver = FeatureSolver(study.rows, self.basis_, given(self.alpha) or 0.0, self.fit_intercept)
        if is_auto(self.alpha):
            solver.alpha = choose_ridge(study, solver)
        self._report_inputs(inputs)
        self.n_hidden_, self.input_scale_, self.alpha_ = width, float(scale), float(solver.alpha)
        self.hidden_weights_, self.hidden_bias_ = layer.weights, layer.bias
        return solver
