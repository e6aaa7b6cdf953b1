"""The ELM classifier."""

from copy import copy
from typing import Any, Self

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._estimators.base import with_parameters
from elmfast._estimators.classifier import Classifier, as_targets, distinct_classes, read_labels
from elmfast._estimators.streaming import Streaming
from elmfast._fitted import Fit, Fitted


@with_parameters
class ELMClassifier(Classifier, Streaming):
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
    partners : "auto", None or a fitted `partners_`
        Boosted trees, and a second model for rows among a record's. "auto" is off when `n_hidden`, `alpha` or
        `input_scale` is given.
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
        The values used. Passed back as parameters, with `score_map_` and `partners_`, they rebuild the model.
    score_map_ : (outputs + 1, outputs) array or None
        Its last row is the bias. A stream that starts without `fit` has none.
    forgetting_ : float
        The factor in use.
    output_weights_ : (columns, outputs) array
        β: one row for each node, then one for each direct link.
    intercept_ : (outputs,) array
    classes_, class_weight_ : (classes,) arrays
    probability_slope_ : float
        `predict_proba` is the softmax of the scores times this.
    """

    _needs = Classifier._needs + Streaming._needs

    def _fit_first_rows(self, rows: Rows, seed: int, uses_cv: bool) -> tuple[Fit, ...]:
        """A stream has no score map."""
        return Streaming._fit_first_rows(copy(self).set_params(score_map=None), rows, seed, uses_cv)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn one more row, or many. Unless `fit` came first, the first call must name all the `classes`."""
        self._require_target(y)
        X, y, sample_weight = self._paired(X, y, sample_weight)

        def first() -> tuple[Rows, Fitted]:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            if self.class_weight == "balanced":
                raise ValueError("class_weight='balanced' needs all the labels: call fit first, or pass a dict.")
            return self._read(X, y, sample_weight, classes=classes)

        def later() -> tuple[Rows | Block, Fitted]:
            fitted: Any = self.fitted_
            named = fitted.classes if classes is None else read_labels(classes)
            if not (np.array_equal(named, fitted.classes) or np.array_equal(distinct_classes(named), fitted.classes)):
                raise ValueError(f"classes={classes!r} is not the same as before: {fitted.classes!r}.")
            return self._later_rows(X, *as_targets(fitted.classes, fitted.class_weight, y, sample_weight))

        return self._learn(first, later)
