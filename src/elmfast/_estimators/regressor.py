"""What every regressor shares."""

from abc import abstractmethod
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from elmfast._data.rows import Rows
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import keeps_rows
from elmfast._estimators.holdout import holdout_of
from elmfast._estimators.parameters import check_parameter, number, seed_from
from elmfast._estimators.several_targets import SeveralTargets
from elmfast._families.base import Family
from elmfast._fit import Fit, fit
from elmfast._report.summary import FitSummary, rejected_among
from elmfast._robust.correntropy import Loss
from elmfast._stages.warp import Warp
from elmfast._targets.grouping import group_targets
from elmfast._targets.parts import Attributes, Part, groups_given, joined, with_targets
from elmfast._targets.summary import joined_summary
from elmfast._types import Array, Seed, given, is_array, is_auto
from elmfast._uncertainty.intervals import Calibration
from elmfast._uncertainty.unseen import widened

_COVERAGE = number("a number between 0 and 1", lambda value: 0 < value < 1)


class Regressor(RegressorMixin, SeveralTargets):
    alpha: float | str
    fit_intercept: bool
    loss: str
    bandwidth: float | str
    max_iter: int
    tol: float
    cv: Any
    calibrate: bool | str
    target_transform: Any = None
    random_state: Seed
    calibration_: Calibration | None
    row_weights_: Annotated[Array, "rows?"] | None
    n_samples_fit_: Annotated[int, "rows?"]
    loss_: str
    target_transform_: Annotated[Array, "4"] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @abstractmethod
    def _family(self, seed: int) -> Family: ...

    def _loss(self) -> Loss:
        name = "squared" if self.loss == "auto" and not is_auto(self.alpha) else self.loss
        return Loss(name, given(self.bandwidth), self.max_iter, self.tol, self._warp())

    def _warp(self) -> Warp | Literal[True] | None:
        """A given ridge or bandwidth is meant for the target as it is."""
        if is_array(self.target_transform):
            return Warp.of(self.target_transform)
        is_open = is_auto(self.target_transform) and is_auto(self.alpha) and is_auto(self.bandwidth)
        return True if is_open and self.fit_intercept else None

    def _fit(self, rows: Rows, holdout: Holdout, seed: int) -> Fit:
        if rows.n_targets > 1 and np.ndim(self.target_transform):
            raise ValueError(f"A given target_transform is for one target, and y has {rows.n_targets}.")
        family = self._family(seed)
        return fit(
            rows, family, self._loss(), holdout, family.tunes if is_auto(self.calibrate) else bool(self.calibrate)
        )

    def _fit_by_groups(self, rows: Rows, holdout: Holdout, seed: int) -> Attributes:
        """Targets that share a fit share its choices, so those that need others get fits of their own."""
        if given := self._given_by_target():
            groups = groups_given(given, rows.n_targets)
        elif rows.n_targets > 1 and self._splits_targets and self._family(seed).tunes:
            groups = group_targets(rows, self._loss().is_robust)
        else:
            return self._fit(rows, holdout, seed).attributes
        fits = (self._twin(group)._fit(with_targets(rows, group), holdout, seed).attributes for group in groups)
        return joined(list(map(Part, groups, fits)))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on rows X and one or several targets y. `groups` labels rows that must be held out together."""
        with self._refit() as draft:
            X, y, sample_weight, groups = self._paired(X, y, sample_weight, groups)
            rows = draft._training_rows(X, y, sample_weight, groups)
            draft.__dict__.update(
                draft._fit_by_groups(rows, holdout_of(rows, self.cv, groups), seed_from(self.random_state))
            )
        return self

    def predict(self, X: Any) -> Array:
        """Predict the target, in its own units and in the shape that it had in `fit`."""
        return self._shaped_like_target(self._outputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return self._score(r2_score, X, y, sample_weight)

    @available_if(keeps_rows)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """(lower, upper) bounds that hold about `coverage` of new lab values, and widen away from the training rows."""
        self._require_fitted()
        check_parameter("coverage", coverage, _COVERAGE)
        parts = [(each.calibration_, each.domain_, each.model_) for each in self._each_part()]
        if any(calibration is None for calibration, _, _ in parts):
            raise ValueError("This model kept no out-of-sample residuals: fit it with calibrate=True.")

        def bounds(rows: Array) -> Array:
            return self._in_targets_order(
                [c.bounds(domain, rows, model(rows), coverage) for c, domain, model in parts if c]
            )

        both = self._apply(partial(widened, bounds, self.domain_.landmarks, coverage), X, with_unseen=True)
        return self._shaped_like_target(both[:, 0]), self._shaped_like_target(both[:, 1])

    @available_if(keeps_rows)
    def in_domain(self, X: Any) -> Array:
        """False for rows unlike any in training, such as a failed sensor's, whose predictions are guesses."""
        return self._in_domain(X)

    @property
    def robust_weights_(self) -> Array:
        """The final correntropy weight of each training row: near 0 for a lab value to doubt, 1 under squared loss.

        With several targets it is the least of theirs.
        """
        parts = self._each_part()
        return np.min(
            [np.ones(each.n_samples_fit_) if each.row_weights_ is None else each.row_weights_ for each in parts], axis=0
        )

    def _summary(self) -> FitSummary:
        return vars(self).get("summary_") or FitSummary(rejected_among(self.row_weights_), np.empty(0, np.intp))

    def summary(self) -> FitSummary:
        """What the fit did and how good it is. Print it, or read its fields."""
        self._require_fitted()
        summaries = [each._summary() for each in self._each_part()]
        return self._with_input_findings(joined_summary(self.parts_, summaries) if len(summaries) > 1 else summaries[0])
