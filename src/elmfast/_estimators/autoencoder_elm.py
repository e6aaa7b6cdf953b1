"""SSupAE-vwELM: the stacked autoencoder under the variable-weighted ELM."""

import warnings
from typing import Any, ClassVar

from elmfast._autoencoder.ensemble import EnsemblePlan
from elmfast._data.rows import Rows
from elmfast._data.survey import Reading
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.autoencoder import StackModel
from elmfast._estimators.base import with_parameters
from elmfast._estimators.parameters import AUTO, RULES, Rule, whole_number
from elmfast._estimators.predictor import Layered
from elmfast._estimators.ridge_regressor import RidgeRegressor
from elmfast._families.autoencoder import AutoencoderFamily
from elmfast._families.base import Family
from elmfast._families.ensemble import EnsembleFamily
from elmfast._families.layer import LayerFamily
from elmfast._fitted import Fit, is_same
from elmfast._memory import require_few_columns
from elmfast._types import given, is_auto

# The settings that mean nothing to the ensemble.
_OF_THE_PAPER = (
    "supervision activation reconstruction_loss pretrain_epochs pretrain_batch_size optimizer early_stopping "
    "n_hidden head_activation variable_weights input_scale alpha bandwidth standardize fit_intercept"
)


@with_parameters
class AutoencoderELMRegressor(StackModel, RidgeRegressor, Layered):
    """Small networks for large, intricate tables: by default an ensemble, and on request the paper's SSupAE-vwELM.

    The ensemble's members learn an embedding of each input, and held-out rows choose their blend. The paper's model is
    one stacked supervised autoencoder under a variable-weighted ELM. There, `supervision=0` gives SAE-vwELM,
    `variable_weights=None` gives SSupAE-ELM, and both give SAE-ELM.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, int or "auto", default="auto"
        The nodes of each layer, of the stack or of each member.
    n_members : int or "auto", default="auto"
        1 is the paper's model. More is an ensemble, with so many members that learn from all the rows. "auto" is an
        ensemble. Beside a setting that only the paper's model has, such as `supervision`, it warns and means 1.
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
        fold instead of a random share. The ensemble has `learning_rate`, `weight_decay`, `dropout`, `finetune_epochs`
        and `finetune_batch_size` too.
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
    target_transform : "auto", None or a fitted `target_transform_`, default="auto"
        Fits a skewed target on a logarithmic scale, and keeps its mean. "auto" is off when nothing is tuned.
    bounds : "auto", None or (lowest, highest)
        Limits of the predictions, either of which may be None. "auto" finds where the target ends, in a tuned fit.
    partners : "auto", None or a fitted `partners_`
        For the ensemble: boosted trees, and a second model for rows among a record's.
    loss : {"auto", "squared", "correntropy"}, default="auto"
        "auto" lets a kernel model find the bad lab values, which the networks then never see; it is "squared" when
        nothing is tuned. "correntropy" always looks for them, and also reweights the paper's ELM.
    bandwidth : float or "auto", default="auto"
        The head's correntropy σ, in the target's units.
    max_iter : int, default=30
        The most reweighting steps.
    tol : float, default=1e-3
        Reweighting stops when the weights change by less.
    cv : int, splitter, list of splits or None, default=None
        Folds for the choices and the intervals. None picks folds that suit the rows.
    calibrate : bool or "auto", default="auto"
        Keep residuals for `predict_interval`; "auto" does when anything is tuned. The ensemble has them anyway. The
        paper's model needs up to five more stacks, and False saves that time.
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
    recipe_shares_ : tuple of (str, float)
        The share in the ensemble of each way of training, and of the linear model.
    hidden_layer_sizes_, pretrain_loss_curves_, loss_curve_, validation_loss_curve_
        As in `StackedAutoencoder`. An ensemble's curves are its leading recipe's, with a point for each round.
    encoder_ : Chain
        The paper's stack: the input scaling, then one dense stage for each encoder.
    n_hidden_, input_scale_, alpha_ : int, float, float
        The settings of the paper's ELM.
    variable_weights_ : ndarray
        One multiplier for each column of the top code. An ensemble gives its learned scale for each input.
    hidden_weights_, hidden_bias_ : ndarray
        The random layer of the paper's ELM.
    seed_ : int
        The `random_state` that repeats this fit.
    loss_ : str
        The loss that `fit` used.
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
        "n_members": AUTO | whole_number(1),
    }

    n_members: int | str = "auto"
    n_hidden: int | str = "auto"
    head_activation: str = "sigmoid"
    variable_weights: Any = "correlation"
    input_scale: float | str = "auto"

    def _paper_settings(self) -> list[str]:
        names = _OF_THE_PAPER.split()
        return [name for name in names if not is_same(getattr(self, name), getattr(type(self), name))]

    def _is_ensemble(self) -> bool:
        return self.n_members != 1 and not self._paper_settings()

    def _check_choice_of_model(self) -> None:
        if self.n_members == 1 or not (names := self._paper_settings()):
            return
        cause = f"{names[0]} is a setting of the paper's single stack, so it needs n_members=1."
        if not is_auto(self.n_members):
            raise ValueError(cause)
        warnings.warn(f"{cause} That model is fitted in place of the default ensemble.", stacklevel=2)

    def _reading(self, n_columns: int) -> Reading:
        if self._is_ensemble():
            require_few_columns(n_columns, "The autoencoder's ensemble", "X")
        return super()._reading(n_columns)._replace(keeps_codes=self._is_ensemble())

    def _fit_all(self, rows: Rows, holdout: Holdout, seed: int) -> tuple[Fit, ...]:
        self._check_choice_of_model()
        return super()._fit_all(rows, holdout, seed)

    def _family(self, seed: int) -> Family:
        if self._is_ensemble():
            plan = EnsemblePlan(given(self.n_members), self._plan(), seed)
            return self._from_parameters(EnsembleFamily, seed=seed, plan=plan)
        head = self._from_parameters(LayerFamily, seed=seed, activation=self.head_activation, input_transform=None)
        calibrates = head.tunes if is_auto(self.calibrate) else bool(self.calibrate)
        stack = {"plan": self._plan(), "held_back_share": self._held_back_share()}
        return self._from_parameters(AutoencoderFamily, seed=seed, head=head, calibrates=calibrates, **stack)
