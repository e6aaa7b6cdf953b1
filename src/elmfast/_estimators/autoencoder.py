"""The stacked autoencoder as a transformer, and what it shares with the regressor built on it."""

from collections.abc import Sequence
from dataclasses import field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from elmfast._autoencoder.stack import StackPlan, train_stack
from elmfast._data.cells import Cells
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._estimators.base import with_parameters
from elmfast._estimators.parameters import (
    AUTO,
    FLAG,
    NON_NEGATIVE,
    POSITIVE,
    Rule,
    number,
    one_of,
    seed_from,
    whole_number,
)
from elmfast._estimators.table_model import TableModel
from elmfast._ext.training import ACTIVATIONS
from elmfast._families.autoencoder import held_back
from elmfast._fitted import Fit
from elmfast._report.check import domain_of
from elmfast._types import Array, given


def _are_sizes(value: Any) -> bool:
    listed = isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return listed and len(value) > 0 and all(whole_number(1).accepts(size) for size in value)


@with_parameters
class StackModel(TableModel):
    """An estimator with the stack's parameters."""

    _takes_dask = False
    _own_rules: ClassVar[dict[str, Rule]] = {
        "activation": one_of(*ACTIVATIONS),
        "dropout": number("a number in [0, 1)", lambda value: 0 <= value < 1),
        "early_stopping": FLAG,
        "finetune_batch_size": AUTO | whole_number(1),
        "finetune_epochs": AUTO | whole_number(0),
        "hidden_layer_sizes": AUTO | whole_number(1) | Rule("a sequence of such integers", _are_sizes),
        "learning_rate": AUTO | POSITIVE,
        "n_iter_no_change": whole_number(1),
        "optimizer": one_of("adam", "sgd"),
        "pretrain_batch_size": AUTO | whole_number(1),
        "pretrain_epochs": AUTO | whole_number(0),
        "reconstruction_loss": one_of("auto", "cross_entropy", "squared"),
        "supervision": number("a number in [0, 1]", lambda value: 0 <= value <= 1),
        "validation_fraction": number("a number in (0, 1)", lambda value: 0 < value < 1),
        "weight_decay": AUTO | NON_NEGATIVE,
    }

    hidden_layer_sizes: Sequence[int] | int | str = field(default="auto", kw_only=False)
    supervision: float = 0.5
    activation: str = "sigmoid"
    reconstruction_loss: str = "auto"
    pretrain_epochs: int | str = "auto"
    pretrain_batch_size: int | str = "auto"
    finetune_epochs: int | str = "auto"
    finetune_batch_size: int | str = "auto"
    optimizer: str = "adam"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    dropout: float = 0.0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20

    def _plan(self) -> StackPlan:
        plan = StackPlan._make(given(getattr(self, name)) for name in StackPlan._fields)
        if plan.hidden_layer_sizes is not None:
            plan = plan._replace(hidden_layer_sizes=tuple(np.atleast_1d(plan.hidden_layer_sizes).tolist()))
        deep = plan.hidden_layer_sizes is None or len(plan.hidden_layer_sizes) > 1
        if plan.reconstruction_loss == "cross_entropy" and plan.activation != "sigmoid" and deep:
            raise ValueError(
                f"reconstruction_loss='cross_entropy' needs codes in [0, 1], and activation={plan.activation!r} "
                "does not give them."
            )
        return plan

    def _held_back_share(self) -> float:
        return self.validation_fraction if self.early_stopping else 0.0


class StackedAutoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StackModel):
    """A stack of supervised autoencoders (SSupAE), which turns raw rows into codes that know about the target.

    Each layer is pre-trained to rebuild its input and to predict y. Then the whole stack is fine-tuned on y.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, int or "auto", default="auto"
        The nodes of each layer; the last is the code's width. "auto" is two layers, from (48, 24) on up to about
        2,500 rows to (128, 64) on 16,000.
    supervision : float in [0, 1], default=0.5
        The regression's share of the pre-training loss. 0 is the plain stacked autoencoder.
    activation : {"sigmoid", "tanh", "relu", "sine"}, default="sigmoid"
        The encoders' function.
    reconstruction_loss : {"auto", "cross_entropy", "squared"}, default="auto"
        "auto" is cross-entropy for supervised sigmoid layers, and squared error otherwise.
    pretrain_epochs : int or "auto", default="auto"
        For each layer. "auto" is a tenth of what fine-tuning would get.
    pretrain_batch_size : int or "auto", default="auto"
        "auto" grows with the rows, from 32 to 256.
    finetune_epochs : int or "auto", default="auto"
        "auto" makes about 5,000 steps, more above 2,000 rows, and none if there is no y.
    finetune_batch_size : int or "auto", default="auto"
        As `pretrain_batch_size`.
    optimizer : {"adam", "sgd"}, default="adam"
        "sgd" has no momentum.
    learning_rate : float or "auto", default="auto"
        A number is a constant rate. "auto" falls to 0 along half a cosine, from 0.01 for Adam or 0.1 for SGD.
    weight_decay : float or "auto", default="auto"
        Adds `weight_decay·‖W‖²/2` to the mean loss; biases are free. "auto" decays in fine-tuning only, in
        proportion to the running loss over the count of rows: much on small or noisy tables, little on clean ones.
    dropout : float in [0, 1), default=0
        The chance that a node is silenced for a row, in training.
    early_stopping : bool, default=False
        Hold rows back, and end each phase in the state that was best on them.
    validation_fraction : float in (0, 1), default=0.1
        The share of the distinct rows that early stopping holds back.
    n_iter_no_change : int, default=20
        Early stopping ends a phase after this many epochs without a new best.
    n_threads : int or None, default=None
        None is every core that the process may use. The weights do not depend on it.
    random_state : int, Generator, RandomState or None, default=None
        Draws the first weights, the order of the rows, the dropout masks and the held-back rows.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    hidden_layer_sizes_ : tuple of int
        The sizes in use.
    pretrain_loss_curves_ : tuple of ndarray
        For each layer, the mean joint loss in each epoch.
    loss_curve_ : ndarray
        Fine-tuning's loss in each epoch: half the mean squared error on the standardised targets.
    validation_loss_curve_ : ndarray
        The same on the held-back rows; empty without early stopping.
    model_ : Chain
        The input scaling, then one dense stage for each encoder.
    n_features_in_ : int
        The count of inputs.
    feature_names_in_ : ndarray of str
        The inputs' names, when X was a frame.
    """

    def _needs_target(self) -> bool:
        return self.supervision != 0 or (isinstance(self.finetune_epochs, Integral) and self.finetune_epochs != 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._needs_target()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on rows X and one or several targets y, all in raw units."""
        with self._working():
            if self._needs_target():
                self._require_target(y, " It needs none with supervision=0 and finetune_epochs=0.")
            X, y, sample_weight = self._paired(X, y, sample_weight)
            uses_y = y is not None and (self.supervision != 0 or self.finetune_epochs != 0)
            rows, fitted = self._read(X, y if uses_y else np.zeros(Cells(X, "X").shape[0]), sample_weight)
            block, rng = rows.load(), np.random.default_rng(seed_from(self.random_state))
            block = block if uses_y else block._replace(Y=np.empty((rows.n_rows, 0)))
            stack = train_stack(self._plan(), block, held_back(block, self._held_back_share(), None, rng), rng, 1)
            codes = np.arange(stack.choices.hidden_layer_sizes[-1])
            only_fit = Fit(codes, stack.encoder, domain_of(Diagnosis.of(rows)), (stack.choices,))
            self.fitted_ = fitted.but(fits=(only_fit,), n_targets=len(codes), target_is_1d=False)
        return self

    def transform(self, X: Any) -> Array:
        """The top layer's codes: (rows, nodes)."""
        return self._apply(self.fitted_.model, X)

    @property
    def _n_features_out(self) -> int:
        return self.fitted_.n_targets
