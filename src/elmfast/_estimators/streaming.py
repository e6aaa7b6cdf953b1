"""What the ELMs share: `partial_fit`, and the output weights that it moves."""

import os
from collections.abc import Callable
from dataclasses import field
from functools import lru_cache
from threading import RLock
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import block_diag
from sklearn.base import is_classifier

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows, require_equal_lengths
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import with_parameters
from elmfast._estimators.holdout import holdout_of
from elmfast._estimators.parameters import check_parameter, seed_from
from elmfast._estimators.predictor import Layered
from elmfast._families.base import Family
from elmfast._families.layer import LayerFamily
from elmfast._fitted import Fit, Fitted
from elmfast._partial_fit import Learner, open_stream, stream_of
from elmfast._solvers.base import Solution
from elmfast._stream.screening import Policy
from elmfast._types import Array, given, is_array, is_auto, value_for

_CHANGEABLE = "forgetting", "alpha", "loss", "bandwidth"  # a classifier has only the first two
# Calls that read a model's state and then replace it take turns. A lock inside the model could not be pickled.
_locks: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)  # the threads that held them are gone


@lru_cache(typed=True)
def _policy(
    was_judged: bool, is_dirty: bool, forgetting: Any, alpha: Any, loss: Any = "squared", bandwidth: Any = "auto"
) -> Policy:
    """From the parameters that may change between two calls. `is_dirty` tells whether `fit` found bad lab values."""
    for name, value in zip(_CHANGEABLE, (forgetting, alpha, loss, bandwidth), strict=True):
        check_parameter(name, value)
    policy = Policy(given(forgetting), given(alpha))
    if loss == "squared" or (loss == "auto" and not (was_judged or is_auto(alpha))):
        return policy
    if loss == "auto" and not is_dirty:
        return policy.but(screening="gross")
    return policy.but(screening="correntropy", bandwidth=given(bandwidth))


def adjustable_inputs(standardize: bool, given_weights: Any, fitted_weights: Array) -> Array:
    """Those that the user has neither scaled nor switched off."""
    return ((fitted_weights != 0) | (not is_array(given_weights))) & bool(standardize)


@with_parameters
class Streaming(Layered):
    _needs: ClassVar[tuple[str, ...]] = ("basis_", "stream_")

    n_hidden: int | str = field(default="auto", kw_only=False)
    activation: str = "sigmoid"
    input_scale: float | str = "auto"
    variable_weights: Any = "auto"
    input_transform: Any = "auto"
    direct_links: bool | str = "auto"
    hidden_weights: Any = None
    hidden_bias: Any = None
    forgetting: Any = 1.0
    dtype: Any = np.float64

    def _family(self, seed: int) -> Family:
        return self._from_parameters(LayerFamily, seed=seed)

    def _policy_of(self, fit: Fit) -> Policy:
        values = [value_for(getattr(self, name), fit.targets) for name in _CHANGEABLE if hasattr(type(self), name)]
        return _policy(fit.was_judged, fit.loss == "correntropy", *values)

    def _fit_one(self, rows: Rows, holdout: Holdout, seed: int) -> tuple[Fit, Solution]:
        fit, solution = super()._fit_one(rows, holdout, seed)
        adjustable = adjustable_inputs(
            self.standardize, self.variable_weights, fit.choices[0].shown("variable_weights")
        )
        return open_stream(fit, solution, self._policy_of(fit), adjustable), solution

    def _fit_first_rows(self, rows: Rows, seed: int, uses_cv: bool) -> tuple[Fit, ...]:
        self._check_parameters()
        return self._fit_all(rows, holdout_of(rows, self.cv if uses_cv else None, None, is_classifier(self)), seed)

    def _learn(
        self, first: Callable[[], tuple[Rows, Fitted]], later: Callable[[], tuple[Rows | Block, Fitted]]
    ) -> Self:
        """Each of the two reads the call's rows, and gives the fitted state that has read them."""
        learner = Learner(
            self._fit_first_rows, self._policy_of, self._reading, self.n_threads, is_auto(getattr(self, "bounds", None))
        )
        with _locks.get(self) or _locks.setdefault(self, RLock()):
            if self.__sklearn_is_fitted__():
                rows, fitted = later()
                self.fitted_ = learner.carry_on(fitted, rows)
            else:
                with self._working():
                    all_rows, fitted = first()
                    self.fitted_ = learner.begin(fitted, all_rows, seed_from(self.random_state))
        return self

    def _later_rows(self, X: Any, Y: Array, weights: Array) -> tuple[Rows | Block, Fitted]:
        fitted = self.fitted_
        is_young = fitted.held_rows is not None  # it keeps the raw rows, to choose its schema again
        usual = self._usual_rows(X) if fitted.schema.is_plain or not is_young else None
        if usual is not None and len(usual) == len(Y):
            return Block(usual, Y, weights), fitted
        cells = self._input_cells(X)
        require_equal_lengths(cells.shape[0], len(Y))
        schema = fitted.schema.extended(cells, weights)
        rows = Rows(schema.vocabulary.read(cells), Y, weights).through(schema, warns=not is_young)
        return rows, fitted.but(schema=schema)

    @property
    def forgetting_(self) -> Any:
        """The factor in use."""
        return self.fitted_.by_target([stream_of(each).anchor.forgetting for each in self.fitted_.fits])

    @property
    def output_weights_(self) -> Array:
        """β, as (columns, outputs): one row for each node, then one for each direct link."""
        streams = map(stream_of, self.fitted_.fits)
        nodes, links = zip(
            *(np.split(each.solution[:, :-1].T, [each.anchor.basis.nodes.n_nodes]) for each in streams), strict=True
        )
        padded = [np.pad(weights, ((0, max(map(len, links)) - len(weights)), (0, 0))) for weights in links]
        return self.fitted_.in_targets_order([np.vstack([block_diag(*nodes), np.hstack(padded)])])

    @property
    def intercept_(self) -> Array:
        """One for each output."""
        return self.fitted_.in_targets_order([stream_of(each).solution[:, -1] for each in self.fitted_.fits])
