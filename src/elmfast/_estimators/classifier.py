"""What both classifiers share: classes as ±1 targets of a regression, and calibrated probabilities."""

from abc import abstractmethod
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from elmfast._data.cells import unmasked
from elmfast._data.rows import Rows
from elmfast._data.tables import in_memory, read_sample_weight, read_vector
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import Estimator, keeps_rows
from elmfast._estimators.holdout import holdout_of
from elmfast._estimators.parameters import AUTO, NON_NEGATIVE, NONE, Rule, numbers, one_of, seed_from
from elmfast._families.base import Family
from elmfast._fit import Fit, fit
from elmfast._invariants import require
from elmfast._memory import require_memory
from elmfast._records import Sizes
from elmfast._report.summary import FitSummary
from elmfast._robust.correntropy import Loss
from elmfast._stages.core import Stage
from elmfast._types import Array, Indices, Seed, is_auto
from elmfast._uncertainty.probabilities import per_class, softmax

_WEIGHT_PER_CLASS = Rule(
    "a dict from classes to numbers of at least 0",
    lambda value: isinstance(value, dict) and all(map(NON_NEGATIVE.accepts, value.values())),
)


def read_labels(y: Any) -> Array:
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    labels = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(unmasked(in_memory(y)), warn=True)
    if labels.dtype.kind == "f" and len(labels):
        read_vector(labels, "y", len(labels))  # names the first missing label
    elif labels.dtype.kind == "O":
        missing = [label is None or str(label) == "<NA>" or label != label for label in labels]
        if any(missing):
            raise ValueError(f"Input contains NaN (a missing value) in y, first at row {missing.index(True)}.")
    return labels


def distinct_classes(labels: Array) -> Array:
    try:
        classes = np.unique(labels)
    except TypeError:
        raise TypeError("The labels in y must be all strings or all numbers.") from None
    if not len(classes):
        raise ValueError("y has 0 sample(s) while a minimum of 1 is required.")
    if classes.dtype.kind not in "biuU":
        check_classification_targets(classes.repeat(2))  # twice each, or it warns of a regression
    return classes


def _decisions(model: Stage, X: Array) -> Array:
    scores = model(X)
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _likeliest(model: Stage, classes: Array, X: Array) -> Array:
    scores = model(X)
    return classes.take(scores[:, 0] > 0 if len(classes) == 2 else scores.argmax(axis=1))


def _probabilities(model: Stage, n_classes: int, slope: float, X: Array) -> Array:
    return np.ascontiguousarray(softmax(per_class(model(X))[:n_classes], slope).T)


class Classifier(ClassifierMixin, Estimator):
    _own_rules: ClassVar[dict[str, Rule]] = {
        "class_weight": NONE | one_of("balanced") | _WEIGHT_PER_CLASS,
        "score_map": AUTO | NONE | numbers("a fitted score_map_", 2),
    }

    class_weight: dict[Any, float] | str | None
    alpha: float | str
    score_map: Any
    cv: Any
    random_state: Seed
    classes_: Annotated[Array, "classes", np.generic]
    class_weight_: Annotated[Array, "classes"]
    probability_slope_: float

    def _check_fitted(self, sizes: Sizes) -> None:
        super()._check_fitted(sizes)
        n_scores = 1 if sizes["classes"] == 2 else sizes["classes"]
        require(sizes["outputs"] == n_scores, "classes_ does not fit the model")
        require(0 < self.probability_slope_ < np.inf, "probability_slope_ is not positive")

    @abstractmethod
    def _family(self, seed: int) -> Family: ...

    def _fit(self, rows: Rows, holdout: Holdout, seed: int, maps_scores: bool = True) -> Fit:
        score_map: Any = self.score_map if maps_scores else None
        if is_auto(score_map):
            score_map = (is_auto(self.alpha) and len(self.classes_) > 1) or None
        elif score_map is not None:
            score_map, wanted = np.array(score_map, np.float64), (rows.n_targets + 1, rows.n_targets)
            if score_map.shape != wanted:
                raise ValueError(f"score_map must have shape {wanted}, to match the classes; got {score_map.shape}.")
        return fit(rows, self._family(seed), Loss("classes", score_map=score_map), holdout, calibrate=True)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on rows X and their labels y. `groups` labels rows that must be held out together."""
        with self._refit() as draft:
            X, y, sample_weight, groups = self._paired(X, y, sample_weight, groups)
            rows = draft._first_rows(X, y, sample_weight, groups=groups)
            fitted = draft._fit(rows, holdout_of(rows, self.cv, groups, of_classes=True), seed_from(self.random_state))
            draft.__dict__.update(fitted.attributes)
        return self

    def _first_rows(self, X: Any, y: Any, sample_weight: Any, classes: Any = None, groups: Any = None) -> Rows:
        """Settle the inputs, the classes and their weights."""
        labels = read_labels(y)
        self.classes_ = distinct_classes(labels if classes is None else read_labels(classes))
        codes, weights = self._encode(labels), read_sample_weight(in_memory(sample_weight), len(labels))
        self.class_weight_ = self._weigh_classes(np.bincount(codes, weights, len(self.classes_)))
        weights = self._row_weights(codes, weights)
        if weights is not None and not weights.any():
            raise ValueError("class_weight and sample_weight leave a weight of zero for every row.")
        return self._training_rows(X, self._targets(codes), weights, groups)

    def _encode(self, labels: Array) -> Indices:
        try:
            codes = np.minimum(self.classes_.searchsorted(labels), len(self.classes_) - 1)
        except TypeError:  # labels of another kind than the classes
            codes = np.zeros(len(labels), np.intp)
        unknown = self.classes_[codes] != labels
        if unknown.any():
            row = unknown.argmax()
            raise ValueError(f"y, row {row}, has the label {labels.tolist()[row]!r}, which is not in {self.classes_}.")
        return codes

    def _weigh_classes(self, totals: Array) -> Array:
        if self.class_weight is None:
            return np.ones(len(totals))
        if isinstance(self.class_weight, str):
            return np.divide(totals.sum() / np.count_nonzero(totals), totals, np.ones(len(totals)), where=totals > 0)
        classes = self.classes_.tolist()
        # A fold may lack a class, so a stray key is an error only if it could be a misspelling.
        stray = [label for label in self.class_weight if label not in classes]
        if stray and any(label not in self.class_weight for label in classes):
            raise ValueError(f"class_weight names {stray}, which the classes {classes} do not include.")
        return np.array([self.class_weight.get(label, 1.0) for label in classes], np.float64)

    def _targets(self, codes: Indices) -> Array:
        n_classes = len(self.classes_)
        require_memory(8 * 3 * len(codes) * n_classes, f"y has {n_classes:,} classes: use fewer")
        return np.where(codes[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)

    def _row_weights(self, codes: Indices, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return weights
        return self.class_weight_[codes] * (1.0 if weights is None else weights)

    def decision_function(self, X: Any) -> Array:
        """The scores: the regression's outputs, near 1 for a row's class and -1 for the others, through `score_map_`.

        The shape is (rows, classes). With two classes it is (rows,), and positive means ``classes_[1]``.
        """
        self._require_fitted()
        return self._apply(partial(_decisions, self.model_), X)

    def predict(self, X: Any) -> Array:
        """The class with the largest score."""
        self._require_fitted()
        return self._apply(partial(_likeliest, self.model_, self.classes_), X)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, calibrated on out-of-sample scores: (rows, classes)."""
        self._require_fitted()
        return self._apply(partial(_probabilities, self.model_, len(self.classes_), self.probability_slope_), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return self._score(accuracy_score, X, y, sample_weight)

    @available_if(keeps_rows)
    def in_domain(self, X: Any) -> Array:
        """False for rows unlike any in training, whose classes are guesses."""
        return self._in_domain(X)

    def summary(self) -> FitSummary:
        """What the fit did and how good it is. Print it, or read its fields."""
        self._require_fitted()
        no_rows = np.empty(0, np.intp)
        return self._with_input_findings(vars(self).get("summary_") or FitSummary(no_rows, no_rows))
