"""The ELM: a random hidden layer under a ridge solve."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design
from elmfast._families.inputs import MappedFamily, input_attributes
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.inputs import InputMap
from elmfast._stages.random_layer import RandomLayer
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, given_inputs, is_word
from elmfast._tuning.layer_search import choose_ridge, search_layer, widths_for
from elmfast._types import given, is_auto


class LayerFamily(MappedFamily):
    n_hidden: Any
    activation: str
    input_scale: Any
    direct_links: Any = False
    hidden_weights: Any = None
    hidden_bias: Any = None
    dtype: Any = np.float64

    @property
    def _searches_width(self) -> bool:
        return is_auto(self.n_hidden) and self.hidden_weights is None and self.hidden_bias is None

    @property
    def tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.input_scale) or self._searches_width or self.learns_inputs

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        request = self.input_request(n_inputs, is_auto(self.input_scale))
        if self.hidden_weights is not None and is_word(request.transform, "learned"):
            request = request._replace(transform="squashed")  # given weights are for the inputs, not for components
        return request if request.learns_inputs else None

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

    def _layer(self, inputs: InputMap, width: int) -> RandomLayer:
        used = (inputs.origins < 0) | (inputs.scale.factor[inputs.origins] != 0)
        layer = RandomLayer.draw(used, width, self.activation, np.random.default_rng(self.seed))
        if self.hidden_weights is not None:
            layer = replace(layer, weights=np.array(self.hidden_weights, np.float64, order="C"))
        return layer if self.hidden_bias is None else replace(layer, bias=np.array(self.hidden_bias, np.float64))

    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        n_inputs, dtype = diagnosis.rows.n_inputs, np.dtype(self.dtype).type.__name__
        inputs = pilot.inputs if pilot else given_inputs(diagnosis, self.input_request(n_inputs, False))
        inputs = replace(inputs, linear_weight=float(not is_auto(self.direct_links) and self.direct_links))

        weights = None if inputs.n_directions else inputs.variable_weights

        def basis_of(layer: RandomLayer, scale: float) -> Basis:
            return Basis(inputs.stage, layer.nodes(scale, weights, dtype), inputs.links)

        widths = widths_for(diagnosis) if self._searches_width else [self._given_width(len(inputs.origins))]
        scale, width = given(self.input_scale), widths[0]
        if scale is None or len(widths) > 1:
            step = 1.0 if scale else 3.0 if self.activation == "rbf" else 1.6
            start = scale or self._layer(inputs, width).unit_scale(inputs.stage(diagnosis.trusted(256).block.X))
            scale, width, _ = search_layer(
                diagnosis, lambda s, w: basis_of(self._layer(inputs, w), s), start, step, widths, self.fit_intercept
            )
        layer = self._layer(inputs, width)
        solver = FeatureSolver(diagnosis.rows, basis_of(layer, scale), given(self.alpha) or 0.0, self.fit_intercept)
        if is_auto(self.alpha):
            solver.alpha = choose_ridge(diagnosis, solver)
        choices = {"n_hidden_": width, "input_scale_": float(scale), "alpha_": float(solver.alpha)}
        nodes = {"basis_": solver.basis, "hidden_weights_": layer.weights, "hidden_bias_": layer.bias}
        return Design(
            solver, input_attributes(inputs) | choices | nodes | {"direct_links_": bool(inputs.linear_weight)}
        )

    def as_linear(self, alpha: float) -> Self | None:
        """A few gentle nodes stay beside the links, so that a stream can still learn a curve."""
        if not (is_auto(self.alpha) and is_auto(self.input_scale) and self.direct_links) or self.learns_inputs:
            return None
        return replace(self, direct_links=True, input_scale=0.3, n_hidden=16 if self._searches_width else self.n_hidden)
