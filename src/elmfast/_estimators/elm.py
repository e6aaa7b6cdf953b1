"""The ELM regressor."""

from typing import Any, Self

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows, read_sample_weight
from elmfast._data.tables import Table, is_plain
from elmfast._estimators.base import with_parameters
from elmfast._estimators.ridge_regressor import RidgeRegressor
from elmfast._estimators.streaming import Streaming
from elmfast._fitted import Fitted


@with_parameters
class ELMRegressor(RidgeRegressor, Streaming):
    """Extreme learning machine: a random hidden layer under a ridge solve, for batches and for streams.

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
    target_transform : "auto", None or a fitted `target_transform_`
        Fits a skewed target on a logarithmic scale, and keeps its mean. "auto" is off when nothing is tuned.
    bounds : "auto", None or (lowest, highest)
        Limits of the predictions, either of which may be None. "auto" finds where the target ends, in a tuned fit.
    partners : "auto", None or a fitted `partners_`
        Boosted trees, and a second model for rows among a record's. "auto" is off when `n_hidden`, `alpha` or
        `input_scale` is given.
    direct_links : bool or "auto"
        Also join the scaled inputs straight to the output. "auto" does where a linear model would otherwise win.
    hidden_weights : (inputs, nodes) array or None
        The layer's weights on the scaled inputs, or its centres with "rbf". None draws them.
    hidden_bias : (nodes,) array or None
        The layer's biases, or each centre's gamma with "rbf". None draws them.
    picked_nodes : "auto", None or a fitted `picked_nodes_`
        Steep nodes that end the layer, picked for what the random ones leave. "auto" is off when `n_hidden` or
        `input_scale` is given.
    loss : "auto", "squared" or "correntropy"
        "auto" is squared when nothing is tuned, else correntropy only if there are gross outliers.
    bandwidth : float or "auto"
        Correntropy's σ in the target's units. "auto" judges each row by its leave-one-out error.
    max_iter : int
        The most reweighting steps. 1, with a numeric `bandwidth`, is the paper's two solves.
    tol : float
        Reweighting stops when no row's weight moves by more than this.
    forgetting : float or "auto"
        In `partial_fit`, each row multiplies the weight of all earlier rows by this. "auto" follows its own errors.
    cv : int, splitter, list of (train, test) or None
        Folds for the automatic choices and the intervals. None picks folds that suit the rows.
    calibrate : bool or "auto"
        Whether to keep out-of-sample residuals for `predict_interval`. "auto" does when anything is tuned.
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
    target_transform_, direct_links_, picked_nodes_, bounds_, partners_
        The values used. Passed back as parameters, they rebuild the model.
    forgetting_ : float
        The factor in use.
    output_weights_ : (columns, outputs) array
        β: one row for each node, then one for each direct link.
    intercept_ : (outputs,) array
    loss_ : str
        The loss that `fit` used.
    robust_weights_ : (rows,) array
        The correntropy weight of each row in the last call of `fit` or `partial_fit`.
    n_iter_ : int
        Reweighting steps, at least 1.
    """

    picked_nodes: Any = "auto"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more row, or many, carrying on from `fit` or from earlier calls. A failed call changes nothing."""
        return self._learn(
            lambda: self._read(*self._paired(X, y, sample_weight)), lambda: self._read_later(X, y, sample_weight)
        )

    def _read_later(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows | Block, Fitted]:
        Y = y[:, None] if type(y) is np.ndarray and y.ndim == 1 else y
        if not (sample_weight is None and type(X) is np.ndarray and is_plain(Y)):
            self._require_target(y)
            X, y, sample_weight = self._paired(X, y, sample_weight)
            Y = Table(y, "y")[:]
        if Y.shape[1] != (n_targets := self.fitted_.n_targets):
            raise ValueError(f"y has {Y.shape[1]} targets, but the model was fitted on {n_targets}.")
        return self._later_rows(X, Y, read_sample_weight(sample_weight, len(Y)))
