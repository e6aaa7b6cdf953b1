"""The ELM classifier."""

from typing import Annotated, Any, Self

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._data.schema import Schema
from elmfast._data.tables import Table, read_sample_weight
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.classifier import Classifier, distinct_classes, read_labels
from elmfast._estimators.holdout import holdout_of
from elmfast._estimators.locks import lock_of
from elmfast._estimators.parameters import seed_from
from elmfast._families.base import Family
from elmfast._families.classes import ClassLayerFamily
from elmfast._fit import Fit
from elmfast._report.summary import FitSummary
from elmfast._stages.basis import Basis
from elmfast._stream.held import HeldRows
from elmfast._stream.learner import Learner, open_stream
from elmfast._stream.report import followed_summary
from elmfast._stream.updates import Stream
from elmfast._targets.parts import Attributes
from elmfast._types import Array, Seed


class ELMClassifier(Classifier):
    """Extreme learning machine with one ±1 output for each class, and calibrated probabilities.

    Parameters
    ----------
    n_hidden : int or "auto"
        The number of hidden nodes. "auto" doubles it while the held-out error falls.
    activation : "sigmoid", "tanh", "relu", "sine" or "rbf"
    alpha : float or "auto"
        The ridge in Σwᵢrᵢ² + alpha·‖β‖². 0 gives the Moore–Penrose solution.
    input_scale : float or "auto"
        A multiplier of each node's pre-activation. Small values make the layer nearly linear.
    variable_weights : "auto", "learned", "correlation", array or None
        A multiplier per input. "auto" learns them when `input_scale` is "auto".
    input_transform : "auto", bool, None or a fitted `input_transform_`
        Squashes skewed and heavy-tailed inputs. "auto" is off when `input_scale` is given.
    direct_links : bool or "auto"
        Also join the scaled inputs straight to the output. "auto" does so if the layer alone loses to a linear model.
    hidden_weights : (inputs, nodes) array or None
        The layer's weights on the scaled inputs, or its centres with "rbf". None draws them.
    hidden_bias : (nodes,) array or None
        The layer's biases, or each centre's gamma with "rbf". None draws them.
    score_map : "auto", None or a fitted `score_map_`
        An affine map from the outputs to the classes' logits. "auto" fits one if `alpha` is "auto".
    class_weight : dict, "balanced" or None
        Multiplies each row's weight. "balanced" gives every class the same total.
    forgetting : float or "auto"
        In `partial_fit`, each row multiplies the weight of all earlier rows by this. "auto" follows its own errors.
    cv : int, splitter, list of (train, test) or None
        Folds for the automatic choices and the probabilities. None picks folds that suit the rows.
    standardize : bool
        Scale each input to zero mean and unit deviation.
    fit_intercept : bool
        Add an unpenalised intercept.
    dtype : float64 or float32
        What the hidden layer is computed in. Inputs, outputs and the solve stay float64.
    n_threads : int or None
        None is every core that the process may use.
    random_state : int, NumPy generator or None
        Draws the hidden layer.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    n_hidden_, alpha_, input_scale_, variable_weights_, input_transform_, direct_links_, hidden_weights_, hidden_bias_
        The values used. Passed back as parameters, with `score_map_`, they rebuild the model.
    score_map_ : (outputs + 1, outputs) array or None
        Its last row is the bias. `partial_fit` drops it.
    forgetting_ : float
        The factor in use.
    output_weights_ : (columns, outputs) array
        β: one row for each node, then one for each direct link.
    intercept_ : (outputs,) array
    classes_, class_weight_ : (classes,) arrays
    probability_slope_ : float
        `predict_proba` is the softmax of the scores times this.
    """

    basis_: Basis
    stream_: Stream
    forgetting: float | str
    standardize: bool
    variable_weights: Any

    held_rows_: Annotated[HeldRows, "fields outputs"] | None

    def __init__(
        self,
        n_hidden: int | str = "auto",
        *,
        activation: str = "sigmoid",
        alpha: float | str = "auto",
        input_scale: float | str = "auto",
        variable_weights: Any = "auto",
        input_transform: Any = "auto",
        direct_links: bool | str = "auto",
        hidden_weights: Any = None,
        hidden_bias: Any = None,
        score_map: Any = "auto",
        class_weight: dict[Any, float] | str | None = None,
        forgetting: float | str = 1.0,
        cv: Any = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        dtype: Any = np.float64,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _family(self, seed: int) -> Family:
        return self._from_parameters(ClassLayerFamily, seed=seed)

    def _fit(self, rows: Rows, holdout: Holdout, seed: int, maps_scores: bool = True) -> Fit:
        solution, fitted = super()._fit(rows, holdout, seed, maps_scores)
        stream = open_stream(solution, fitted, self._learner().parameters, self.standardize, self.variable_weights)
        return Fit(solution, fitted | stream)

    def _fit_first_rows(self, rows: Rows, seed: int, uses_cv: bool) -> Attributes:
        self._check_parameters()
        return self._fit(rows, holdout_of(rows, self.cv if uses_cv else None, None, True), seed, False).attributes

    def _learner(self) -> Learner:
        return Learner(self._fit_first_rows, (self.forgetting, self.alpha), self.n_threads, self._reading)

    @property
    def output_weights_(self) -> Array:
        """β, as (columns, outputs): one row for each node, then one for each direct link."""
        return self.stream_.solution[:, :-1].T.copy()

    @property
    def intercept_(self) -> Array:
        """One for each output."""
        return self.stream_.solution[:, -1].copy()

    def hidden_layer(self, X: Any) -> Array:
        """H, the hidden nodes' outputs: (rows, nodes)."""
        self._require_fitted()
        return self._apply(self.basis_.hidden, X)

    def summary(self) -> FitSummary:
        """What the fit did and how good it is. After `partial_fit`, the errors are those of the latest rows."""
        return followed_summary(super().summary(), self.__dict__.copy())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn one more row, or many. Unless `fit` came first, the first call must name all the `classes`."""
        X, y, sample_weight = self._paired(X, y, sample_weight)
        with lock_of(self):
            if not self.__sklearn_is_fitted__():
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit.")
                if self.class_weight == "balanced":
                    raise ValueError("class_weight='balanced' needs all the labels: call fit first, or pass a dict.")
                with self._refit() as draft:
                    rows = draft._first_rows(X, y, sample_weight, classes)
                    draft.__dict__.update(self._learner().begin(rows, draft.schema_, seed_from(self.random_state)))
                return self
            if (learner := self._learner()).parameters != self.stream_parameters_:
                self._check_parameters()
            later, schema = self._later_rows(X, y, classes, sample_weight)
            self.__dict__.update(learner.carry_on(self.__dict__, later, schema), score_map_=None)
        return self

    def _later_rows(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> tuple[Rows | Block, Schema]:
        named = self.classes_ if classes is None else read_labels(classes)
        if not (np.array_equal(named, self.classes_) or np.array_equal(distinct_classes(named), self.classes_)):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}.")
        codes = self._encode(read_labels(y))
        Y, weights = self._targets(codes), self._row_weights(codes, read_sample_weight(sample_weight, len(codes)))
        if self._is_plain(X) and len(X) == len(codes):
            return Block(X, Y, weights), self.schema_
        return self._streamed_rows(X, Table(Y, "y"), weights)
