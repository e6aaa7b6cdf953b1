"""The classifiers: the regressors' models on ±1 targets, tuned by the likelihood of the labels."""

from dataclasses import replace
from operator import attrgetter
from typing import Self

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design, Family
from elmfast._families.inputs import given_array
from elmfast._families.kernel import KernelFamily
from elmfast._families.layer import LayerFamily
from elmfast._solvers.base import HeldOut
from elmfast._tuning.class_search import search_for_classes, walk_on_folds
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, fallback_choice
from elmfast._types import is_auto
from elmfast._uncertainty.probabilities import less_flattering

_SPREAD_ROWS = 1000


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

    def as_linear(self, alpha: float) -> Self | None:
        if not all(map(is_auto, (self.alpha, self.gamma, self.linear_weight, self.rough_term))) or self.learns_inputs:
            return None
        return replace(self, alpha=alpha, gamma=1e-12, scale_weights=None, linear_weight=1.0)  # a constant kernel


class ClassLayerFamily(_OfClasses, LayerFamily):
    pass
