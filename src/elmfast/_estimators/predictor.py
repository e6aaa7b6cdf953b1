"""What the regressors and the classifiers share: a `fit` that goes through `_fit.py`, and the reports on it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from elmfast._data.cells import in_memory
from elmfast._data.pairing import in_one_order
from elmfast._data.rows import Rows
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import with_parameters
from elmfast._estimators.holdout import holdout_of
from elmfast._estimators.parameters import seed_from
from elmfast._estimators.table_model import TableModel, keeps_rows
from elmfast._families.base import Family
from elmfast._fit import Task, fit
from elmfast._fitted import Fit
from elmfast._partial_fit import followed_summary
from elmfast._report.summary import FitSummary, rejected_among
from elmfast._solvers.base import Solution
from elmfast._targets.summary import joined_summary
from elmfast._types import NO_INDICES, Array
from elmfast._uncertainty.unseen import seen_and_inside


@with_parameters
class Predictor(TableModel):
    alpha: Any = "auto"
    cv: Any = None
    standardize: bool = True

    @abstractmethod
    def _family(self, seed: int) -> Family: ...

    @abstractmethod
    def _task(self, rows: Rows, family: Family, holdout: Holdout) -> Task: ...

    def _fit_one(self, rows: Rows, holdout: Holdout, seed: int) -> tuple[Fit, Solution]:
        family = self._family(seed)
        return fit(rows, family, self._task(rows, family, holdout))

    def _fit_all(self, rows: Rows, holdout: Holdout, seed: int) -> tuple[Fit, ...]:
        return (self._fit_one(rows, holdout, seed)[0],)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on rows X and their labels, or one or several targets. `groups` labels rows to hold out together."""
        with self._working():
            X, y, sample_weight, groups = self._paired(X, y, sample_weight, groups)
            rows, fitted = self._read(X, y, sample_weight, groups)
            holdout = holdout_of(rows, self.cv, groups, fitted.classes is not None)
            self.fitted_ = fitted.but(fits=self._fit_all(rows, holdout, seed_from(self.random_state)))
        return self

    def _score(self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        X, y, sample_weight = in_one_order(X, y, sample_weight)
        return metric(in_memory(y), in_memory(self.predict(X)), sample_weight=in_memory(sample_weight))

    @available_if(keeps_rows)
    def in_domain(self, X: Any) -> Array:
        """False for rows unlike any in training, such as a failed sensor's, whose predictions are guesses."""
        return self._apply(partial(seen_and_inside, self._domain.contains), X, with_unseen=True)

    def summary(self) -> FitSummary:
        """What the fit did and how good it is. Print it, or read its fields.

        After `partial_fit`, the errors are those of the latest rows.
        """
        fitted, summaries = self.fitted_, []
        for each in fitted.fits:
            summary = each.summary or FitSummary(rejected_among(each.row_weights), NO_INDICES)
            summaries.append(followed_summary(summary, each, fitted.held_rows is not None) if each.stream else summary)
        summary = joined_summary(fitted, summaries) if len(summaries) > 1 else summaries[0]
        return replace(summary, decisions=fitted.schema.findings(self._names) + summary.decisions)


def _side_by_side(bases: list[Any], X: Array) -> Array:
    return bases[0].hidden(X) if len(bases) == 1 else np.hstack([basis.hidden(X) for basis in bases])


class Layered(Predictor):
    """A model that has a hidden layer."""

    _needs: ClassVar[tuple[str, ...]] = ("basis_",)

    def hidden_layer(self, X: Any) -> Array:
        """H, the hidden nodes' outputs: (rows, nodes).

        The layers of several groups of targets stand side by side, and so do the top codes of an ensemble's members.
        """
        return self._apply(partial(_side_by_side, [each.basis for each in self.fitted_.fits]), X)
