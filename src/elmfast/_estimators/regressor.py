"""What every regressor shares."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from elmfast._data.rows import Rows
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import with_parameters
from elmfast._estimators.parameters import check_parameter, given_partners, number
from elmfast._estimators.predictor import Predictor
from elmfast._estimators.table_model import keeps_rows
from elmfast._families.base import Family
from elmfast._fit import Task
from elmfast._fitted import Fitted
from elmfast._robust.correntropy import Loss
from elmfast._types import Array, is_auto
from elmfast._uncertainty.unseen import widened

_COVERAGE = number("a number between 0 and 1", lambda value: 0 < value < 1)


def _bounds(fitted: Fitted, coverage: float, X: Array) -> Array:
    predictions = fitted.model(X)
    return fitted.in_targets_order(
        [
            each.calibration.bounds(each.domain, X, predictions[:, each.targets], coverage)
            for each in fitted.fits
            if each.calibration and each.domain
        ]
    )


@with_parameters
class Regressor(RegressorMixin, Predictor):
    loss: Any = "auto"
    bandwidth: Any = "auto"
    max_iter: int = 30
    tol: float = 1e-3
    calibrate: bool | str = "auto"
    partners: Any = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss(self, tunes: bool) -> Loss:
        return Loss()

    def _task(self, rows: Rows, family: Family, holdout: Holdout) -> Task:
        calibrates = family.tunes if is_auto(self.calibrate) else bool(self.calibrate)
        return Task(self._loss(family.tunes), holdout, calibrates, partners=given_partners(self.partners, rows))

    def _shaped_like_target(self, outputs: Array) -> Array:
        return outputs[:, 0] if self.fitted_.target_is_1d else outputs

    def predict(self, X: Any) -> Array:
        """Predict the target, in its own units and in the shape that it had in `fit`."""
        return self._shaped_like_target(self._apply(self.fitted_.model, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return self._score(r2_score, X, y, sample_weight)

    @available_if(keeps_rows)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """(lower, upper) bounds that hold about `coverage` of new lab values, and widen away from the training rows."""
        fitted = self.fitted_
        check_parameter("coverage", coverage, _COVERAGE)
        if not all(each.calibration for each in fitted.fits):
            raise ValueError("This model kept no out-of-sample residuals: fit it with calibrate=True.")
        bounds = partial(widened, partial(_bounds, fitted, coverage), self._domain.landmarks, coverage)
        both = self._apply(bounds, X, with_unseen=True)
        return self._shaped_like_target(both[:, 0]), self._shaped_like_target(both[:, 1])

    @property
    def robust_weights_(self) -> Array:
        """The final correntropy weight of each training row: near 0 for a lab value to doubt, 1 under squared loss.

        With several targets it is the least of theirs.
        """
        return np.min([each.robust_weights for each in self.fitted_.fits], axis=0)
