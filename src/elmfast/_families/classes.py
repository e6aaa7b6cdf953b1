"""The classifiers: the regressors' models on ±1 targets, tuned by the likelihood of the labels."""

from dataclasses import replace
from operator import attrgetter
from typing import Any, Self

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design, Family
from elmfast._families.inputs import given_array
from elmfast._families.kernel import KernelFamily
from elmfast._families.layer import LayerFamily
from elmfast._solvers.base import HeldOut
from elmfast._stages.basis import Basis
from elmfast._stages.random_layer import RandomLayer
from elmfast._tuning.class_layer import search_class_layer
from elmfast._tuning.class_search import search_for_classes, walk_on_folds
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, fallback_choice
from elmfast._tuning.layer_search import widths_for
from elmfast._types import given, is_auto
from elmfast._uncertainty.probabilities import less_flattering

_SPREAD_ROWS = 1000
_WIDEST, _WIDEST_FOR_MANY = 1024, 2048
_MANY_CLASSES = 128


class _OfClasses(Family):
    """It stands before a regressor's family, and runs that family's pilot itself."""

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        return None

    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        rows, request = diagnosis.rows, super().pilot_request(diagnosis.rows.n_inputs)
        pilot, optimism = search_for_classes(diagnosis, request) if request else (None, 0.0)
        design = super().design(diagnosis, pilot, needs_held_out)  # type: ignore[safe-super]

        def honest(held_out: HeldOut) -> HeldOut:
            Y = rows.map_rows(attrgetter("Y"))
            return held_out._replace(residuals=less_flattering(Y, held_out.residuals, rows.weights, optimism))

        return design._replace(honest_residuals=honest) if optimism else design


class ClassKernelFamily(_OfClasses, KernelFamily):
    def choose(self, diagnosis: Diagnosis, pilot: KernelChoice | None) -> KernelChoice:
        """The likelihood takes rows to be independent. Where they are not, a plain Gaussian is a second start."""
        starts, moves = [super().choose(diagnosis, pilot)], [is_auto(self.alpha), is_auto(self.gamma)]
        if diagnosis.scheme is None or not any(moves):
            return starts[0]
        if is_auto(self.gamma) and not self.learns_inputs:
            request = self.centered_request(diagnosis.rows.n_inputs, False)
            plain = fallback_choice(diagnosis, request._replace(shares=given_array(self.scale_weights)))
            total_variance = plain.inputs.stage(diagnosis.trusted(_SPREAD_ROWS).block.X).var(axis=0).sum()
            gammas = plain.gammas / plain.gammas[0] / (total_variance or 1)
            starts.append(plain._replace(gammas=gammas, alpha=starts[0].alpha, profile=self.kernel))
        return walk_on_folds(diagnosis, starts, moves, self.fit_intercept)


class _LayerByLogLoss(LayerFamily):
    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        def design_at(scale: float, width: Any, alpha: float = 1.0) -> Design:
            settled = replace(self, input_scale=scale, n_hidden=width, alpha=alpha)
            return LayerFamily.design(settled, diagnosis, pilot, needs_held_out)

        scale, alpha = given(self.input_scale), given(self.alpha)
        if not (scale is None or alpha is None or self._searches_width):
            return super().design(diagnosis, pilot, needs_held_out)
        # A layer gives no more independent scores than it has nodes.
        widest = _WIDEST_FOR_MANY if diagnosis.rows.n_targets > _MANY_CLASSES else _WIDEST
        widths = widths_for(diagnosis, widest) if self._searches_width else [self.n_hidden]
        first = design_at(1.0, widths[0]).attributes
        layer = RandomLayer(first["hidden_weights_"], first["hidden_bias_"], self.activation)
        start = scale or layer.unit_scale(first["basis_"].inputs(diagnosis.trusted(256).block.X))
        step = 3.0 if self.activation == "rbf" else 1.6

        def basis_at(steps: int, width: int) -> Basis:
            basis: Basis = design_at(start * step**steps, width).attributes["basis_"]
            return basis

        steps, width, alpha = search_class_layer(diagnosis, basis_at, not scale, widths, alpha, self.fit_intercept)
        return design_at(start * step**steps, width, alpha)

    def as_linear(self, alpha: float) -> Self | None:
        linear = super().as_linear(alpha)
        return linear and replace(linear, alpha=alpha)


class ClassLayerFamily(_OfClasses, _LayerByLogLoss):
    pass
