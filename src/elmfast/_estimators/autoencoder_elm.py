"""SSupAE-vwELM: the stacked autoencoder under the variable-weighted ELM."""

from collections.abc import Sequence
from math import ceil
from typing import Any, ClassVar

import numpy as np

from elmfast._autoencoder.stack import Stack
from elmfast._data.rows import Block, TableRows, stack_rows
from elmfast._diagnosis.folds import N_FOLDS
from elmfast._diagnosis.study import Holdout, Study
from elmfast._estimators.autoencoder import StackModel
from elmfast._estimators.elm import ELMRegressor
from elmfast._estimators.hidden_layer import HasHiddenLayer
from elmfast._estimators.parameters import RULES, Rule, one_of, seed_from
from elmfast._estimators.solved import SolvedRegressor
from elmfast._progress import progress
from elmfast._robust.correntropy import ACCEPTED
from elmfast._solvers.base import Folds, HeldOut
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Stage, chain
from elmfast._tuning.choose_kernel import choose_kernel
from elmfast._tuning.kernel_search import KernelRequest
from elmfast._tuning.patches import PATCH_ROWS
from elmfast._types import Array, Indices, Seed
from elmfast._uncertainty.intervals import Calibration

_ENOUGH_RESIDUALS = 300  # the coverage of a 90% interval is then known to within 2%
_SPARE_SHARE = 0.05  # of the rows: a stack does not miss so few


def _accepted_weights(study: Study, left_out: Indices | None = None) -> Array:
    """The rows' own weights, with 0 for outliers. Shades of doubt would let one outlier change every choice."""
    kept = np.ones(study.rows.n_rows) if study.robust is None else 1.0 * (study.robust >= ACCEPTED * study.robust.max())
    if left_out is not None:
        kept[left_out] = 0
    return kept if study.rows.weights is None else kept * study.rows.weights


class AutoencoderELMRegressor(StackModel, HasHiddenLayer, SolvedRegressor):
    """SSupAE-vwELM: a stacked supervised autoencoder, and a variable-weighted ELM on its top code.

    `supervision=0` gives SAE-vwELM, `variable_weights=None` gives SSupAE-ELM, and both give SAE-ELM.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, int or "auto", default="auto"
    supervision : float in [0, 1], default=0.5
    activation : {"sigmoid", "tanh", "relu", "sine"}, default="sigmoid"
    reconstruction_loss : {"auto", "cross_entropy", "squared"}, default="auto"
    pretrain_epochs, pretrain_batch_size : int or "auto", default="auto"
    finetune_epochs, finetune_batch_size : int or "auto", default="auto"
    optimizer : {"adam", "sgd"}, default="adam"
    learning_rate, weight_decay : float or "auto", default="auto"
    dropout : float in [0, 1), default=0
    early_stopping : bool, default=False
    validation_fraction : float in (0, 1), default=0.1
    n_iter_no_change : int, default=20
        All of these are the stack's: see `StackedAutoencoder`. On dependent rows, early stopping holds back the last
        fold instead of a random share.
    n_hidden : int or "auto", default="auto"
        The ELM's nodes.
    head_activation : {"sigmoid", "tanh", "relu", "sine", "rbf"}, default="sigmoid"
        The ELM's function.
    variable_weights : "correlation", "learned", None or array, default="correlation"
        Multipliers of the top code's columns. "correlation" is the paper's.
    input_scale : float or "auto", default="auto"
        Multiplies the ELM's pre-activation. 1 is the paper's form.
    alpha : float or "auto", default="auto"
        The ELM's ridge. 0 is the paper's Moore-Penrose solution.
    loss : {"squared", "correntropy"}, default="squared"
        With "correntropy", the rows that a robust ELM on the raw inputs rejects are kept from the stack and from
        its scaling, and the head is reweighted.
    bandwidth : float or "auto", default="auto"
        The head's correntropy σ, in the target's units.
    max_iter : int, default=30
        The most reweighting steps.
    tol : float, default=1e-3
        Reweighting stops when the weights change by less.
    cv : int, splitter, list of splits or None, default=None
        Folds for the head's choices and the intervals. None picks folds that suit the rows.
    calibrate : bool or "auto", default="auto"
        Keep residuals for `predict_interval`; "auto" does when the head is tuned. They must come from rows that the
        stack has not seen, which takes up to five more stacks: False saves that time.
    standardize : bool, default=True
        Standardise the top code for the ELM. The stack always scales its own inputs.
    fit_intercept : bool, default=True
        Give the ELM an unpenalised intercept.
    n_threads : int or None, default=None
        None is every core that the process may use.
    random_state : int, Generator, RandomState or None, default=None
        Draws the stack's training and the ELM's nodes.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    encoder_ : Chain
        The stack: the input scaling, then one dense stage for each encoder.
    hidden_layer_sizes_, pretrain_loss_curves_, loss_curve_, validation_loss_curve_
        As in `StackedAutoencoder`.
    n_hidden_, input_scale_, alpha_ : int, float, float
        The head's settings in use.
    variable_weights_ : ndarray
        One multiplier for each column of the top code.
    hidden_weights_, hidden_bias_ : ndarray
        The ELM's random layer.
    seed_ : int
        The `random_state` that repeats this fit.
    loss_ : str
        The head's loss.
    robust_weights_ : ndarray
        The final correntropy weight of each training row.
    n_iter_ : int
        The reweighting steps taken; 1 under squared loss.
    model_ : Stage
        Raw rows to predictions.
    n_features_in_ : int
        The count of inputs.
    feature_names_in_ : ndarray of str
        The inputs' names, when X was a frame.
    """

    _own_rules: ClassVar[dict[str, Rule]] = StackModel._own_rules | {
        "head_activation": RULES["activation"],
        "loss": one_of("squared", "correntropy"),
    }

    n_hidden: int | str
    head_activation: str
    variable_weights: Any
    input_scale: float | str

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        *,
        supervision: float = 0.5,
        activation: str = "sigmoid",
        reconstruction_loss: str = "auto",
        pretrain_epochs: int | str = "auto",
        pretrain_batch_size: int | str = "auto",
        finetune_epochs: int | str = "auto",
        finetune_batch_size: int | str = "auto",
        optimizer: str = "adam",
        learning_rate: float | str = "auto",
        weight_decay: float | str = "auto",
        dropout: float = 0.0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        n_hidden: int | str = "auto",
        head_activation: str = "sigmoid",
        variable_weights: Any = "correlation",
        input_scale: float | str = "auto",
        alpha: float | str = "auto",
        loss: str = "squared",
        bandwidth: float | str = "auto",
        max_iter: int = 30,
        tol: float = 1e-3,
        cv: Any = None,
        calibrate: bool | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _head(self, seed: int | None = None) -> ELMRegressor:
        names = ("n_hidden", "variable_weights", "input_scale", "alpha", "fit_intercept")
        shared = {name: getattr(self, name) for name in names}
        return ELMRegressor(activation=self.head_activation, input_transform=None, random_state=seed, **shared)

    def _tunes(self) -> bool:
        return self._head()._tunes()

    def _find_outliers(self, study: Study, seed: int) -> Array:
        """The stack would learn a bad lab value by heart, so they are found first, by a model that cannot."""
        pilot = ELMRegressor(loss="correntropy", calibrate=False, random_state=seed)
        pilot._fit_rows(study.rows, None)
        return pilot.robust_weights_

    def _spared_rows(self, study: Study, seed: int) -> Indices:
        """On a large table, the stack leaves some rows out, and the intervals then need no second stack."""
        rows = study.spread_rows(20_000)
        count = int(_SPARE_SHARE * len(rows))
        if not self._calibrates() or count < _ENOUGH_RESIDUALS or study.scheme is not None:
            return rows[:0]
        return np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))

    def _stack_on(self, block: Block, study: Study) -> Stack:
        redundancy = study.ridge_growth(study.trusted(PATCH_ROWS)) if study.scheme else 1.0
        return self._train_stack(block, np.random.default_rng(self.seed_), study.scheme, redundancy)

    def _solver_on(self, encoder: Stage, head: ELMRegressor, study: Study, weights: Array) -> FeatureSolver:
        """Let the head make its choices on the codes, then put the stack in front of it."""
        X, Y, _ = study.rows.load()
        codes = stack_rows(lambda which: encoder(X[which]), len(X), max(X.shape[1], *self.hidden_layer_sizes_))
        rows = TableRows.of(Block(codes, Y, weights))
        on_codes = Study(rows, Holdout(), "squared", self.standardize, self.fit_intercept, merge=False)
        on_codes.scheme, on_codes.runs, on_codes.in_time = study.scheme, study.runs, study.in_time
        chosen = head._make_solver(on_codes)
        basis = Basis(chain(encoder, chosen.basis.inputs), chosen.basis.nodes)
        return FeatureSolver(study.rows, basis, chosen.alpha, self.fit_intercept)

    def _make_solver(self, study: Study) -> FeatureSolver:
        self.seed_ = seed = seed_from(self.random_state)
        if study.runs is not None:
            choose_kernel(study, KernelRequest())  # discards the rows whose carried-forward lab value has gone stale
        if study.loss == "correntropy":
            study.robust = self._find_outliers(study, seed)
        block = study.rows.with_weights(_accepted_weights(study, self._spared_rows(study, seed))).load()
        self.encoder_ = self._keep_stack(self._stack_on(block, study))
        head = self._head(seed)
        solver = self._solver_on(self.encoder_, head, study, _accepted_weights(study))
        for name in ("n_hidden_", "input_scale_", "alpha_", "variable_weights_", "hidden_weights_", "hidden_bias_"):
            setattr(self, name, getattr(head, name))
        self.basis_ = solver.basis
        return solver

    def _random_folds(self, study: Study) -> Folds:
        """As few of five folds as give enough residuals."""
        rows = np.random.default_rng(self.seed_).permutation(study.spread_rows(20_000))
        count = min(N_FOLDS, len(rows), ceil(N_FOLDS * _ENOUGH_RESIDUALS / len(rows)))
        tests = [np.sort(rows[fold::N_FOLDS]) for fold in range(count)]
        return [(np.setdiff1d(np.arange(study.rows.n_rows), test), test) for test in tests]

    def _calibration(self, study: Study, held_out: HeldOut, landmark_rows: Indices) -> Calibration:
        """The head's held-out residuals flatter wherever the stack has seen the row."""
        residuals = np.full_like(held_out.residuals, np.nan)
        spared = self._spared_rows(study, self.seed_)
        residuals[spared] = held_out.residuals[spared]
        head = self._head(self.seed_).set_params(n_hidden=self.n_hidden_, input_scale=self.input_scale_)
        for train, test in () if len(spared) else progress(study.folds or self._random_folds(study), "calibrating"):
            weights = _accepted_weights(study, np.setdiff1d(np.arange(study.rows.n_rows), train))
            block = study.rows.with_weights(weights).load()
            if not weights.any():  # a single row, or a fold of outliers
                residuals[test] = held_out.residuals[test]
                continue
            stack = self._stack_on(block, study)
            solver = self._solver_on(stack.encoder, head, study, weights)
            solver.solve(weights)
            residuals[test] = block.Y[test] - solver.model(block.X[test])
        return super()._calibration(study, HeldOut(residuals), landmark_rows)
