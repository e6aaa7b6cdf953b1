"""What both classifiers share: classes as ±1 targets of a regression, and calibrated probabilities."""

from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from elmfast._data.blocks import unless_even
from elmfast._data.cells import in_memory, unmasked
from elmfast._data.rows import Rows, read_sample_weight
from elmfast._data.tables import read_vector
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import with_parameters
from elmfast._estimators.parameters import AUTO, NON_NEGATIVE, NONE, Rule, given_partners, numbers, one_of
from elmfast._estimators.predictor import Predictor
from elmfast._families.base import Family
from elmfast._fit import Task
from elmfast._fitted import Fitted
from elmfast._memory import require_memory
from elmfast._robust.correntropy import Loss
from elmfast._types import Array, Indices, is_auto, sized
from elmfast._uncertainty.probabilities import per_class, softmax

_WEIGHT_PER_CLASS = Rule(
    "a dict from classes to numbers of at least 0",
    lambda value: isinstance(value, dict) and all(map(NON_NEGATIVE.accepts, value.values())),
)


def read_labels(y: Any) -> Array:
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


def _probabilities(fitted: Any, X: Array) -> Array:
    scores = per_class(fitted.model(X))[: len(fitted.classes)]
    return np.ascontiguousarray(softmax(scores, fitted.fits[0].scores.probability_slope).T)


def _encode(classes: Array, labels: Array) -> Indices:
    try:
        codes = np.minimum(classes.searchsorted(labels), len(classes) - 1)
    except TypeError:  # labels of another kind than the classes
        codes = np.zeros(len(labels), np.intp)
    if (unknown := classes[codes] != labels).any():
        row = unknown.argmax()
        raise ValueError(f"y, row {row}, has the label {labels.tolist()[row]!r}, which is not in {classes}.")
    return codes


def as_targets(classes: Array, class_weight: Array, y: Any, sample_weight: Any) -> tuple[Array, Array]:
    """±1 for each class, or one column for two classes; and the rows' weights."""
    codes, n_classes = _encode(classes, read_labels(y)), len(classes)
    require_memory(3 * len(codes) * n_classes, f"y has {n_classes:,} classes: use fewer")
    Y = np.where(codes[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)
    return Y, class_weight[codes] * read_sample_weight(sample_weight, len(codes))


@with_parameters
class Classifier(ClassifierMixin, Predictor):
    _own_rules: ClassVar[dict[str, Rule]] = {
        "class_weight": NONE | one_of("balanced") | _WEIGHT_PER_CLASS,
        "score_map": AUTO | NONE | numbers("a fitted score_map_", 2),
    }
    _needs: ClassVar[tuple[str, ...]] = ("classes_", "class_weight_", "probability_slope_")

    score_map: Any = "auto"
    partners: Any = "auto"
    class_weight: dict[Any, float] | str | None = None
    fit_intercept: bool = True

    def _task(self, rows: Rows, family: Family, holdout: Holdout) -> Task:
        score_map: Any = self.score_map
        if is_auto(score_map):
            score_map = True if is_auto(self.alpha) and np.ptp(rows.targets()) else None
        elif score_map is not None:
            score_map = sized("score_map", score_map, (rows.n_targets + 1, rows.n_targets))
        return Task(Loss(), holdout, True, True, score_map, given_partners(self.partners, rows))

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any = None, classes: Any = None) -> tuple[Rows, Fitted]:
        self._require_target(y)
        labels, sample_weight = read_labels(y), in_memory(sample_weight)
        classes = distinct_classes(labels if classes is None else read_labels(classes))
        class_weight = self._weigh_classes(classes, labels, sample_weight)
        Y, weights = as_targets(classes, class_weight, labels, sample_weight)
        if not weights.any():
            raise ValueError("class_weight and sample_weight leave a weight of zero for every row.")
        rows, fitted = super()._read(X, Y, unless_even(weights), groups)
        return rows, fitted.but(classes=classes, class_weight=class_weight)

    def _weigh_classes(self, classes: Array, labels: Array, sample_weight: Any) -> Array:
        if isinstance(self.class_weight, str):
            totals = np.bincount(_encode(classes, labels), read_sample_weight(sample_weight, len(labels)), len(classes))
            return np.divide(totals.sum() / np.count_nonzero(totals), totals, np.ones(len(totals)), where=totals > 0)
        named, weights = classes.tolist(), self.class_weight or {}
        # A fold may lack a class, so a stray key is an error only if it could be a misspelling.
        stray = [label for label in weights if label not in named]
        if stray and any(label not in weights for label in named):
            raise ValueError(f"class_weight names {stray}, which the classes {named} do not include.")
        return np.array([weights.get(label, 1.0) for label in named], np.float64)

    def decision_function(self, X: Any) -> Array:
        """The scores: the regression's outputs, near 1 for a row's class and -1 for the others, through `score_map_`.

        The shape is (rows, classes). With two classes it is (rows,), and positive means ``classes_[1]``.
        """
        scores = self._apply(self.fitted_.model, X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the largest score."""
        model, classes = self.fitted_.model, cast(Array, self.fitted_.classes)
        if len(classes) == 2:
            return self._apply(lambda X: classes.take(model(X)[:, 0] > 0), X)
        return self._apply(lambda X: classes.take(model(X).argmax(axis=1)), X)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, calibrated on out-of-sample scores: (rows, classes)."""
        return self._apply(partial(_probabilities, self.fitted_), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return self._score(accuracy_score, X, y, sample_weight)
