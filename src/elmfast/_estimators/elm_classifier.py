"""The ELM classifier."""

from typing import Any, Self

import numpy as np

from elmfast._data.rows import Block, TableRows
from elmfast._data.tables import Table, read_sample_weight
from elmfast._estimators.classifier import SolvedClassifier, distinct_classes, read_labels
from elmfast._estimators.streaming import StreamingELM
from elmfast._stream.recalibration import FEWEST_TO_CALIBRATE
from elmfast._stream.updates import Stream
from elmfast._types import Seed
from elmfast._uncertainty.probabilities import fit_slope


class ELMClassifier(StreamingELM, SolvedClassifier):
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
    direct_links : bool
        Also join the scaled inputs straight to the output.
    hidden_weights : (inputs, nodes) array or None
        The layer's weights on the scaled inputs, or its centres with "rbf". None draws them.
    hidden_bias : (nodes,) array or None
        The layer's biases, or each centre's gamma with "rbf". None draws them.
    class_weight : dict, "balanced" or None
        Multiplies each row's weight. "balanced" gives every class the same total.
    forgetting : float
        In `partial_fit`, each row multiplies the weight of all earlier rows by this.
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
    n_hidden_, alpha_, input_scale_, variable_weights_, input_transform_, hidden_weights_, hidden_bias_
        The values used. Passed back as parameters, they rebuild the model.
    output_weights_ : (columns, outputs) array
        β: one row for each node, then one for each direct link.
    intercept_ : (outputs,) array
    classes_, class_weight_ : (classes,) arrays
    probability_slope_ : float
        `predict_proba` is the softmax of the scores times this.
    """

    def __init__(
        self,
        n_hidden: int | str = "auto",
        *,
        activation: str = "sigmoid",
        alpha: float | str = "auto",
        input_scale: float | str = "auto",
        variable_weights: Any = "auto",
        input_transform: Any = "auto",
        direct_links: bool = False,
        hidden_weights: Any = None,
        hidden_bias: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        forgetting: float = 1.0,
        cv: Any = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        dtype: Any = np.float64,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn one more row, or many. Unless `fit` came first, the first call must name all the `classes`."""
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            if self.class_weight == "balanced":
                raise ValueError("class_weight='balanced' needs all the labels: call fit first, or pass a dict.")
            with self._refit() as draft:
                draft._begin_stream(draft._first_rows(X, y, sample_weight, classes))
            return self
        named = self.classes_ if classes is None else read_labels(classes)
        if not (np.array_equal(named, self.classes_) or np.array_equal(distinct_classes(named), self.classes_)):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}.")
        codes = self._encode(read_labels(y))
        Y, weights = self._targets(codes), self._row_weights(codes, read_sample_weight(sample_weight, len(codes)))
        if self._is_plain(X) and len(X) == len(codes):
            self._continue_stream(Block(X, Y, weights))
        else:
            self._continue_stream(TableRows(self._input_table(X), Table(Y, "y"), weights))
        return self

    def _report(self, robust: list[float], learned: Stream) -> dict[str, Any]:
        recent = learned.anchor.recent
        if learned.anchor is self.stream_.anchor or len(recent.X) < FEWEST_TO_CALIBRATE:
            return {}
        return {"probability_slope_": fit_slope(recent.Y, recent.residuals, recent.weights)}
