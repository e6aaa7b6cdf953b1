"""The ELM regressor."""

from typing import Annotated, Any, Self

import numpy as np
from scipy.linalg import block_diag

from elmfast._data.rows import Block, Rows
from elmfast._data.schema import Schema
from elmfast._data.tables import Table, read_sample_weight
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.holdout import holdout_of
from elmfast._estimators.locks import lock_of
from elmfast._estimators.parameters import seed_from
from elmfast._estimators.regressor import Regressor
from elmfast._ext.columns import all_finite
from elmfast._families.base import Family
from elmfast._families.layer import LayerFamily
from elmfast._fit import Fit
from elmfast._report.summary import FitSummary
from elmfast._stages.basis import Basis
from elmfast._stream.held import HeldRows
from elmfast._stream.learner import Learner, open_stream
from elmfast._stream.report import followed_summary
from elmfast._stream.updates import Stream
from elmfast._targets.parts import Attributes
from elmfast._types import Array, Seed


class ELMRegressor(Regressor):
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
        Fits a skewed target on a logarithmic scale, and keeps its mean. "auto" is off when `alpha` is given.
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
        "auto" is squared when `alpha` is given, else correntropy only if there are gross outliers.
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
    target_transform_, direct_links_, picked_nodes_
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

    _splits_targets = True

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
        target_transform: Any = "auto",
        direct_links: bool | str = "auto",
        hidden_weights: Any = None,
        hidden_bias: Any = None,
        picked_nodes: Any = "auto",
        loss: str = "auto",
        bandwidth: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        forgetting: float | str = 1.0,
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

    def _family(self, seed: int) -> Family:
        return self._from_parameters(LayerFamily, seed=seed)

    def _fit(self, rows: Rows, holdout: Holdout, seed: int) -> Fit:
        solution, fitted = super()._fit(rows, holdout, seed)
        stream = open_stream(solution, fitted, self._learner().parameters, self.standardize, self.variable_weights)
        return Fit(solution, fitted | stream)

    def _fit_by_groups(self, rows: Rows, holdout: Holdout, seed: int) -> Attributes:
        return super()._fit_by_groups(rows, holdout, seed) | {"held_rows_": None}  # the groups hold rows together

    def _fit_first_rows(self, rows: Rows, seed: int, uses_cv: bool) -> Attributes:
        self._check_parameters()
        return self._fit_by_groups(rows, holdout_of(rows, self.cv if uses_cv else None, None), seed)

    def _learner(self) -> Learner:
        return Learner(
            self._fit_first_rows,
            (self.forgetting, self.alpha, self.loss, self.bandwidth),
            self.n_threads,
            self._reading,
        )

    @property
    def output_weights_(self) -> Array:
        """β, as (columns, outputs): one row for each node, then one for each direct link."""
        nodes, links = [], []
        for each in self._each_part():
            weights, n_nodes = each.stream_.solution[:, :-1].T, each.basis_.nodes.n_nodes
            nodes.append(weights[:n_nodes])
            links.append(weights[n_nodes:])
        n_links = max(map(len, links))
        links = [np.pad(weights, ((0, n_links - len(weights)), (0, 0))) for weights in links]
        return self._in_targets_order([np.vstack([block_diag(*nodes), np.hstack(links)])])

    @property
    def intercept_(self) -> Array:
        """One for each output."""
        return self._in_targets_order([each.stream_.solution[:, -1].copy() for each in self._each_part()])

    def hidden_layer(self, X: Any) -> Array:
        """H, the hidden nodes' outputs: (rows, nodes)."""
        return self._hidden_layer(X)

    def _summary(self) -> FitSummary:
        return followed_summary(super()._summary(), self.__dict__.copy())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more row, or many, carrying on from `fit` or from earlier calls. A failed call changes nothing."""
        with lock_of(self):
            if not self.__sklearn_is_fitted__():
                with self._refit() as draft:
                    rows = draft._training_rows(*self._paired(X, y, sample_weight))
                    draft.__dict__.update(self._learner().begin(rows, draft.schema_, seed_from(self.random_state)))
                return self
            if (learner := self._learner()).parameters != self.stream_parameters_:
                self._check_parameters()
            later, schema = self._later_rows(X, y, sample_weight)
            self._update_fitted(learner.carry_on(self.__dict__, later, schema))
        return self

    def _later_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows | Block, Schema]:
        parts = self.__dict__.get("parts_")
        n_targets = sum(len(part.targets) for part in parts) if parts else len(self.stream_.solution)
        if sample_weight is None and type(y) is np.ndarray and y.dtype == np.float64 and self._is_plain(X):
            Y = y[:, None].copy() if y.ndim == 1 else y.copy()
            if Y.shape == (len(X), n_targets) and all_finite(Y):
                return Block(X, Y), self.schema_
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X, y, sample_weight = self._paired(X, y, sample_weight)
        targets = Table(y, "y", allow_1d=True)
        if targets.shape[1] != n_targets:
            raise ValueError(f"y has {targets.shape[1]} targets, but the model was fitted on {n_targets}.")
        return self._streamed_rows(X, targets, read_sample_weight(sample_weight, targets.shape[0]))
