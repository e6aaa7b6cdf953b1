"""The ELM: a random hidden layer under a ridge solve."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from elmfast._choices import InputChoices, LayerChoices
from elmfast._data.blocks import GLIMPSE_ROWS, MANY_ROWS
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design
from elmfast._families.inputs import MappedFamily
from elmfast._robust.correntropy import Loss
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Dense
from elmfast._stages.inputs import InputMap
from elmfast._stages.random_layer import RandomLayer
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, is_word
from elmfast._tuning.layer_search import SearchedLayer, search_layer, search_rows, widths_for, with_best_ridge
from elmfast._tuning.picking import SATURATING, pick_nodes
from elmfast._types import Array, given, is_array, is_auto, sized

_WIDEST = 1024
_MANY_CLASSES = 128


def _count(picks: Array | None) -> int:
    return 0 if picks is None else picks.shape[1]


def _weights_of(inputs: InputMap) -> Array | None:
    return None if inputs.n_directions else inputs.variable_weights


class LayerFamily(MappedFamily):
    takes_trees = True
    linear_margin = 0.99  # only the linear model carries a trend on, so it wins a tie

    n_hidden: Any
    activation: str
    input_scale: Any
    direct_links: Any = False
    hidden_weights: Any = None
    hidden_bias: Any = None
    picked_nodes: Any = None
    dtype: Any = np.float64

    @property
    def _is_drawn(self) -> bool:
        return self.hidden_weights is None and self.hidden_bias is None

    @property
    def _searches_width(self) -> bool:
        return is_auto(self.n_hidden) and self._is_drawn

    @property
    def tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.input_scale) or self._searches_width or self.learns_inputs

    @property
    def is_open(self) -> bool:
        return is_auto(self.alpha) and is_auto(self.input_scale) and self._searches_width

    def request(self, n_inputs: int) -> KernelRequest:
        request = self.input_request(n_inputs, is_auto(self.input_scale))
        has_weights = self.hidden_weights is not None or is_array(self.picked_nodes)
        if has_weights and is_word(request.transform, "learned"):
            request = request._replace(transform="squashed")  # given weights are for the inputs, not for components
        return request._replace(quick=True)

    def needs_pilot(self, request: KernelRequest, loss: Loss) -> bool:
        return request.learns_inputs or (self.tunes and (loss.is_robust or loss.tries_warp))

    @property
    def _given_width(self) -> int:
        nodes = self.hidden_bias if self.hidden_weights is None else self.hidden_weights
        return int(given(self.n_hidden) or np.shape(nodes)[-1])

    def _given_picks(self, n_inputs: int) -> Array | None:
        """A given layer is whole, and so holds any picked nodes already."""
        if not (is_array(self.picked_nodes) and self._is_drawn):
            return None
        picks = sized("picked_nodes", self.picked_nodes, (n_inputs + 1, np.shape(self.picked_nodes)[1]))
        if self.activation == "rbf":
            raise ValueError("picked_nodes cannot be given with activation='rbf'.")
        if not self._searches_width and self.n_hidden <= picks.shape[1]:
            raise ValueError(f"n_hidden must be more than {picks.shape[1]}: it counts the picked_nodes too.")
        return picks

    def _layer(self, inputs: InputMap, picks: Array | None, scale: float, width: int) -> RandomLayer:
        used = (inputs.origins < 0) | (inputs.scale.factor[inputs.origins] != 0)
        layer = RandomLayer.draw(used, width - _count(picks), self.activation, np.random.default_rng(self.seed))
        if self.hidden_weights is not None:
            layer = replace(layer, weights=sized("hidden_weights", self.hidden_weights, layer.weights.shape))
        if self.hidden_bias is not None:
            layer = replace(layer, bias=sized("hidden_bias", self.hidden_bias, layer.bias.shape))
        if self.activation == "rbf" and layer.bias.min() <= 0:
            raise ValueError("hidden_bias must be positive with activation='rbf': it holds the nodes' gammas.")
        return layer if picks is None else layer.followed_by(picks, scale, _weights_of(inputs))

    def _basis(self, inputs: InputMap, layer: RandomLayer, scale: float) -> Basis:
        nodes = layer.nodes(scale, _weights_of(inputs), np.dtype(self.dtype).type.__name__)
        return Basis(inputs.stage, nodes, inputs.links)

    def _search(
        self, diagnosis: Diagnosis, inputs: InputMap, picks: Array | None
    ) -> tuple[SearchedLayer, Array | None]:
        """Find the scale on a narrow layer, pick nodes for what that leaves, and then widen it."""

        def basis_at(scale: float, width: int) -> Basis:
            return self._basis(inputs, self._layer(inputs, picks, scale, width), scale)

        search = partial(search_layer, diagnosis, basis_at, fit_intercept=self.fit_intercept)
        # A layer gives no more independent scores than it has nodes.
        drawn = widths_for(diagnosis, _WIDEST << (diagnosis.of_classes and diagnosis.rows.n_targets > _MANY_CLASSES))
        widths = [width + _count(picks) for width in drawn] if self._searches_width else [self._given_width]
        if scale := given(self.input_scale):
            return search(scale, 1.0, widths), picks
        scale = self._layer(inputs, None, 1, widths[0]).unit_scale(
            inputs.stage(diagnosis.trusted(GLIMPSE_ROWS).block.X)
        )
        step = 3.0 if self.activation == "rbf" else 1.6
        # Rows that depend on each other would make any node look significant.
        may_pick = is_auto(self.picked_nodes) and self.activation in SATURATING and diagnosis.sample_is_independent
        if not (may_pick and self._searches_width):
            return search(scale, step, widths), picks

        scale, width, alpha, _ = search(scale, step, widths[:1])
        sample, nodes = search_rows(diagnosis), basis_at(scale, width).nodes
        block, alpha = sample.block, alpha / diagnosis.ridge_growth(sample)
        assert isinstance(nodes, Dense)
        rng = np.random.default_rng([self.seed, 1])
        picks = pick_nodes(block._replace(X=inputs.stage(block.X)), nodes, alpha, self.fit_intercept, rng)
        # Picked nodes flatter the narrow layer that they were picked for, so that is no candidate. A sample understates
        # the width that a large table can use, and the widest layer would take most of a small table's time.
        is_large = len(diagnosis.counted) >= MANY_ROWS
        drawn = widths_for(diagnosis, _WIDEST if is_large else _WIDEST // 2)
        drawn = drawn[-2:] if is_large else drawn[picks is not None :] or drawn
        return search(scale, step, [width + _count(picks) for width in drawn], guess=alpha), picks

    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        inputs = replace(kernel.inputs, linear_weight=float(not is_auto(self.direct_links) and self.direct_links))
        searched, picks = None, self._given_picks(len(inputs.origins))
        if self._searches_width or is_auto(self.input_scale) or (is_auto(self.alpha) and diagnosis.scheme):
            searched, picks = self._search(diagnosis, inputs, picks)
        scale, width = searched[:2] if searched else (self.input_scale, self._given_width)
        layer, guess = self._layer(inputs, picks, scale, width), searched and searched.alpha
        alpha = guess or 0.0 if is_auto(self.alpha) else self.alpha
        solver = FeatureSolver(diagnosis.rows, self._basis(inputs, layer, scale), alpha, self.fit_intercept)
        is_settled = searched and (diagnosis.scheme or searched.n_rows == np.count_nonzero(diagnosis.weights))
        if is_auto(self.alpha) and not is_settled:
            solver = with_best_ridge(diagnosis, solver, guess)
        choices = (
            InputChoices(inputs.weights, inputs.transform),
            LayerChoices(width, float(scale), layer.weights, layer.bias, bool(inputs.linear_weight), picks),
        )
        return Design(solver, float(solver.alpha), lambda _: choices)

    def as_linear(self, alpha: float) -> Self | None:
        """A few gentle nodes stay beside the links, so that a stream can still learn a curve."""
        if not (is_auto(self.alpha) and is_auto(self.input_scale) and self.direct_links) or self.learns_inputs:
            return None
        n_hidden = 16 if self._searches_width else self.n_hidden
        return replace(self, alpha=alpha, direct_links=True, input_scale=0.3, n_hidden=n_hidden)
