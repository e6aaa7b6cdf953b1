"""SSupAE-vwELM: the stacked autoencoder under the variable-weighted ELM."""

from collections.abc import Sequence
from typing import Any, ClassVar

from elmfast._estimators.autoencoder import StackModel
from elmfast._estimators.parameters import RULES, Rule, one_of
from elmfast._estimators.regressor import Regressor
from elmfast._families.autoencoder import AutoencoderFamily
from elmfast._families.base import Family
from elmfast._families.layer import LayerFamily
from elmfast._stages.basis import Basis
from elmfast._types import Array, Seed, is_auto


class AutoencoderELMRegressor(StackModel, Regressor):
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

    basis_: Basis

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

    def _family(self, seed: int) -> Family:
        head = self._from_parameters(LayerFamily, seed=seed, activation=self.head_activation, input_transform=None)
        calibrates = head.tunes if is_auto(self.calibrate) else bool(self.calibrate)
        stack = {"plan": self._plan(), "held_back_share": self._held_back_share()}
        return self._from_parameters(AutoencoderFamily, seed=seed, head=head, calibrates=calibrates, **stack)

    def hidden_layer(self, X: Any) -> Array:
        """H, the hidden nodes' outputs: (rows, nodes)."""
        self._require_fitted()
        return self._apply(self.basis_.hidden, X)
