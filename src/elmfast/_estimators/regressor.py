"""The predict path of every regressor."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from elmfast._estimators.base import Estimator
from elmfast._types import Array


class Regressor(RegressorMixin, Estimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Array:
        """Predict the target, in its own units and in the shape that it had in `fit`."""
        return self._shaped_like_target(self._outputs(X))
