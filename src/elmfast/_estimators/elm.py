"""The ELM regressor."""

from typing import Any, Self

import numpy as np

from elmfast._data.rows import Block, Rows, TableRows
from elmfast._data.tables import Table, read_sample_weight
from elmfast._estimators.parameters import is_auto
from elmfast._estimators.solved import SolvedRegressor
from elmfast._estimators.streaming import StreamingELM
from elmfast._ext.columns import all_finite
from elmfast._stream.recalibration import followed_calibration, followed_domain
from elmfast._stream.updates import Policy, Stream
from elmfast._types import Array, Seed


class ELMRegressor(StreamingELM, SolvedRegressor):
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
    direct_links : bool
        Also join the scaled inputs straight to the output.
    hidden_weights : (inputs, nodes) array or None
        The layer's weights on the scaled inputs, or its centres with "rbf". None draws them.
    hidden_bias : (nodes,) array or None
        The layer's biases, or each centre's gamma with "rbf". None draws them.
    loss : "auto", "squared" or "correntropy"
        "auto" is squared when `alpha` is given, else correntropy only if there are gross outliers.
    bandwidth : float or "auto"
        Correntropy's σ in the target's units. "auto" judges each row by its leave-one-out error.
    max_iter : int
        The most reweighting steps. 1, with a numeric `bandwidth`, is the paper's two solves.
    tol : float
        Reweighting stops when no row's weight moves by more than this.
    forgetting : float
        In `partial_fit`, each row multiplies the weight of all earlier rows by this.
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
        The values used. Passed back as parameters, they rebuild the model.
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
        loss: str = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        forgetting: float = 1.0,
        cv: Any = None,
        calibrate: bool | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        dtype: Any = np.float64,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more row, or many, carrying on from `fit` or from earlier calls. A failed call changes nothing."""
        if self.__sklearn_is_fitted__():
            self._continue_stream(self._later_rows(X, y, sample_weight))
        else:
            with self._refit() as draft:
                draft._begin_stream(draft._training_rows(X, y, sample_weight))
        return self

    def _later_rows(self, X: Any, y: Any, sample_weight: Any) -> Rows | Block:
        n_targets = len(self.stream_.solution)
        if sample_weight is None and type(y) is np.ndarray and y.dtype == np.float64 and self._is_plain(X):
            Y = y[:, None].copy() if y.ndim == 1 else y.copy()
            if Y.shape == (len(X), n_targets) and all_finite(Y):
                return Block(X, Y)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        inputs, targets = self._input_table(X), Table(y, "y", allow_1d=True)
        if targets.shape[1] != n_targets:
            raise ValueError(f"y has {targets.shape[1]} targets, but the model was fitted on {n_targets}.")
        return TableRows(inputs, targets, read_sample_weight(sample_weight, inputs.shape[0]))

    def _stream_parameters(self) -> tuple[Any, ...]:
        return self.forgetting, self.alpha, self.loss, self.bandwidth

    def _policy(self) -> Policy:
        plain = super()._policy()
        if self.loss == "squared" or (self.loss == "auto" and not is_auto(self.alpha)):
            return plain
        if self.loss == "auto" and self.loss_ == "squared":
            return Policy(plain.forgetting, plain.alpha, "gross")
        bandwidth = None if is_auto(self.bandwidth) else float(self.bandwidth)
        return Policy(plain.forgetting, plain.alpha, "correntropy", bandwidth)

    def _robust_weights(self) -> Array | None:
        return self.row_weights_

    def _report(self, robust: list[float], learned: Stream) -> dict[str, Any]:
        before, after = self.stream_.anchor, learned.anchor
        weights = None if after.policy.screening == "none" else np.array(robust)
        report: dict[str, Any] = {"n_samples_fit_": len(robust), "row_weights_": weights}
        if after.n_learned > before.n_learned:
            report["domain_"] = followed_domain(self.domain_, before, after)
            report["calibration_"] = self.calibration_ and followed_calibration(self.calibration_, after)
        return report
