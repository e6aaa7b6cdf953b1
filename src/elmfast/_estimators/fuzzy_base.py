"""What both fuzzy regressors share: everything but the columns that their models regress on."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import field
from functools import partial
from math import inf
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from elmfast._data.tables import Table
from elmfast._estimators.base import with_parameters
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
from elmfast._solvers.factor import row_squares
from elmfast._stages.mixture import Mixture, in_strips
from elmfast._stages.partners import Partnered
from elmfast._types import Array


@with_parameters
class FuzzyModel(Regressor):
    """Its family judges the rows itself, and correntropy is part of its loop."""

    _takes_dask = False
    _own_rules: ClassVar[dict[str, Rule]] = {
        "n_models": AUTO | whole_number(1),
        "fuzziness": number("a number above 1", lambda value: 1 < value < inf),
        "gate": one_of("learned", "centers"),
        "init": AUTO | numbers("a (rows, models) array of memberships of at least 0", 2, lambda array: array >= 0),
        "n_init": AUTO | whole_number(0),
    }

    _needs: ClassVar[tuple[str, ...]] = ("n_models_",)

    n_models: int | str = field(default="auto", kw_only=False)
    fuzziness: float = 2.0
    gate: str = "learned"
    init: Any = "auto"
    n_init: int | str = "auto"
    max_iter: int = 100
    tol: float = 1e-6

    @property
    def _mixture(self) -> Mixture:
        model = self.fitted_.fits[0].model
        while isinstance(model, Partnered):
            model = model.own
        assert isinstance(model, Mixture)
        return model

    def _check_fitted(self) -> None:
        super()._check_fitted()
        require(
            self._mixture.gate.output_width(self.schema_.n_encoded) == self.n_models_,
            "n_models_ does not fit the model",
        )

    @abstractmethod
    def _equations(self, X: Array, names: list[str], memberships: Array) -> Iterator[Equation]:
        """One for each model. X holds some encoded training rows, and `memberships` are the gate's there."""

    def summary(self) -> RegimeSummary:
        """What the fit did and how good it is, and each regime's equation, share of the rows and region."""
        fields = super().summary().__getstate__()
        if self.fitted_.domain is None:  # it was saved without any of its rows
            return RegimeSummary(**fields)
        X, users = self.domain_.landmarks, self._names
        names = self.schema_.encoded_names([f"x{j}" for j in range(self.n_features_in_)] if users is None else users)
        counts = self.robust_weights_
        counts[fields["unused_rows"]] = 0
        shares = np.bincount(self.memberships_.argmax(axis=1), counts, self.n_models_) / (counts.sum() or 1)
        memberships = softmax(self._mixture.gate(X), axis=1)
        regimes = tuple(
            Regime(
                str(each),
                each.coefficients,
                each.intercept,
                each.terms,
                float(shares[i]),
                where(self._mixture.gate, X, names, i),
            )
            for i, each in enumerate(self._equations(X, names, memberships))
        )
        return RegimeSummary(**fields, regimes=regimes)

    def _model_outputs(self, X: Any) -> Array:
        outputs = self._apply(partial(in_strips, self._mixture.models), X)
        return outputs.reshape(len(outputs), self.n_models_, -1)

    def predict_models(self, X: Any) -> Array:
        """Each model's prediction: (rows, models), or (rows, models, targets) if y was 2-D in `fit`."""
        outputs = self._model_outputs(X)
        return outputs[:, :, 0] if self.target_is_1d_ else outputs

    def memberships(self, X: Any, y: Any = None) -> Array:
        """(rows, models) memberships that sum to 1: from the residuals if y is given, and otherwise from the gate."""
        if y is None:
            # The centres' scores are those of u^m, by which the models are mixed.
            scores = self._apply(partial(in_strips, self._mixture.gate), X)
            return softmax(scores / self.fuzziness_ if self.gate_ == "centers" else scores, axis=1)
        X, y = self._paired(X, y)
        outputs, targets = self._model_outputs(X), Table(y, "y")
        if targets.shape != (wanted := (len(outputs), outputs.shape[2])):
            raise ValueError(
                f"y must have one row per row of X and one column per target, {wanted}; got {targets.shape}."
            )
        residuals = (outputs - targets[:][:, None]) / self.target_scale_
        return share_out(row_squares(residuals), self.fuzziness_)[0]
