"""What both fuzzy regressors share: everything but the columns that their models regress on."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from math import inf
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy.special import softmax

from elmfast._data.tables import Table
from elmfast._estimators.parameters import (
    AUTO,
    Rule,
    number,
    numbers,
    one_of,
    whole_number,
)
from elmfast._estimators.regressor import Regressor
from elmfast._ext.fuzzy import share_out
from elmfast._fuzzy.describe import Equation, Regime, RegimeSummary, where
from elmfast._invariants import require
from elmfast._records import Sizes
from elmfast._robust.correntropy import Loss
from elmfast._stages.mixture import Mixture, in_strips
from elmfast._types import Array


class FuzzyModel(Regressor):
    _takes_dask = False
    _own_rules: ClassVar[dict[str, Rule]] = {
        "n_models": AUTO | whole_number(1),
        "fuzziness": number("a number above 1", lambda value: 1 < value < inf),
        "gate": one_of("learned", "centers"),
        "init": AUTO | numbers("a (rows, models) array of memberships of at least 0", 2, lambda array: array >= 0),
        "n_init": AUTO | whole_number(0),
    }

    model_: Annotated[Mixture, "inputs outputs"]
    n_models_: Annotated[int, "models"]
    memberships_: Annotated[Array, "rows? models"]
    target_scale_: Annotated[Array, "outputs"]
    fuzziness_: float
    gate_: str

    def _check_fitted(self, sizes: Sizes) -> None:
        super()._check_fitted(sizes)
        require(self.model_.gate.output_width(sizes["inputs"]) == self.n_models_, "n_models_ does not fit the model")
        require(1 < self.fuzziness_ < inf, "fuzziness_ is not above 1")

    def _loss(self) -> Loss:
        """The family judges the rows itself, and correntropy is part of its loop."""
        return Loss("squared")

    @abstractmethod
    def _equations(self, X: Array, names: list[str], memberships: Array) -> Iterator[Equation]:
        """One for each model. X holds some encoded training rows, and `memberships` are the gate's there."""

    def summary(self) -> RegimeSummary:
        """What the fit did and how good it is, and each regime's equation, share of the rows and region."""
        fields = super().summary().__getstate__()
        if "domain_" not in vars(self):  # it was saved without any of its rows
            return RegimeSummary(**fields)
        X, users = self.domain_.landmarks, vars(self).get("feature_names_in_")
        names = self.schema_.encoded_names([f"x{j}" for j in range(self.n_features_in_)] if users is None else users)
        counts = self.robust_weights_.copy()
        counts[fields["unused_rows"]] = 0
        shares = np.bincount(self.memberships_.argmax(axis=1), counts, self.n_models_) / (counts.sum() or 1)
        memberships = softmax(self.model_.gate(X), axis=1)
        regimes = tuple(
            Regime(
                str(each),
                each.coefficients,
                each.intercept,
                each.terms,
                float(shares[i]),
                where(self.model_.gate, X, names, i),
            )
            for i, each in enumerate(self._equations(X, names, memberships))
        )
        return RegimeSummary(**fields, regimes=regimes)

    @property
    def robust_weights_(self) -> Array:
        """The final weight of each training row: near 0 if it belongs to no model, 1 under squared loss."""
        return np.ones(len(self.memberships_)) if self.row_weights_ is None else self.row_weights_

    def _model_outputs(self, X: Any) -> Array:
        self._require_fitted()
        outputs = self._apply(partial(in_strips, self.model_.models), X)
        return outputs.reshape(len(outputs), self.n_models_, -1)

    def predict_models(self, X: Any) -> Array:
        """Each model's prediction: (rows, models), or (rows, models, targets) if y was 2-D in `fit`."""
        outputs = self._model_outputs(X)
        return outputs[:, :, 0] if self.target_is_1d_ else outputs

    def memberships(self, X: Any, y: Any = None) -> Array:
        """(rows, models) memberships that sum to 1: from the residuals if y is given, and otherwise from the gate."""
        self._require_fitted()
        if y is None:
            # The centres' scores are those of u^m, by which the models are mixed.
            scores = self._apply(partial(in_strips, self.model_.gate), X)
            return softmax(scores / self.fuzziness_ if self.gate_ == "centers" else scores, axis=1)
        X, y = self._paired(X, y)
        outputs, targets = self._model_outputs(X), Table(y, "y", allow_1d=True)
        if targets.shape != (wanted := (len(outputs), outputs.shape[2])):
            raise ValueError(
                f"y must have one row per row of X and one column per target, {wanted}; got {targets.shape}."
            )
        residuals = (outputs - targets.read(slice(None))[:, None]) / self.target_scale_
        return share_out(np.einsum("kit,kit->ki", residuals, residuals), self.fuzziness_)[0]
