"""What every estimator shares: checked parameters and inputs, a fit that is all or nothing, and one predict path."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache, partial
from inspect import signature
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from elmfast._data.cells import Cells, as_frame, column_names, in_memory, is_dask
from elmfast._data.encoded import EncodedTable
from elmfast._data.few_rows import few_usual_rows
from elmfast._data.inputs import encode_training, read_later, read_raw
from elmfast._data.magnitudes import require_float32_targets
from elmfast._data.pairing import in_one_order
from elmfast._data.rows import Rows, TableRows
from elmfast._data.schema import Schema
from elmfast._data.survey import Reading
from elmfast._data.tables import BLOCK_BYTES, Table
from elmfast._estimators.parameters import RULES, Rule, check_parameter
from elmfast._ext.columns import all_finite
from elmfast._invariants import require
from elmfast._progress import show_progress
from elmfast._records import Sizes
from elmfast._report.importances import importances
from elmfast._report.summary import FitSummary
from elmfast._stages.core import Stage
from elmfast._threads import use_threads
from elmfast._types import Array, is_array, is_auto
from elmfast._uncertainty.intervals import Domain
from elmfast._uncertainty.unseen import seen_and_inside

Kind = TypeVar("Kind")

# One tile of rows runs on one thread, so there are no threads to arrange.
_FEW_ROWS = 48
_TUNED = "alpha", "gamma", "gamma_max", "input_scale", "n_hidden", "n_models", "hidden_layer_sizes"


@cache
def _defaults(constructor: Callable[..., None]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in signature(constructor).parameters.items() if name != "self"}


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _header(labels: list[Any] | None) -> Any:
    """What scikit-learn can read these column names from. It does not know every kind of frame."""
    import pandas as pd

    return np.empty((0, 0)) if labels is None else pd.DataFrame(columns=labels)


def keeps_rows(model: "Estimator") -> bool:
    """For the methods that rest on some of the training rows."""
    if "model_" in model.__dict__ and "domain_" not in model.__dict__:
        raise AttributeError("This model was saved without any of its training rows: fit it again.")
    return True


class Estimator(BaseEstimator):
    """Fitted attributes end in an underscore, and hold only arrays, numbers, strings, tuples and records.

    Loading checks them against their annotations, as it does a record's fields.
    """

    # For parameters that only this estimator has, or that it restricts.
    _own_rules: ClassVar[dict[str, Rule]] = {}
    # Whether `fit` reads its rows only through `take`, `map_merge` and `map_rows`.
    _takes_dask: ClassVar[bool] = True
    # Whether the model reads a category's codes, by `Rows.levels`. Otherwise the schema embeds them.
    _takes_codes: ClassVar[bool] = False

    n_threads: int | None
    verbose: bool
    n_features_in_: Annotated[int, "columns"]
    feature_names_in_: Annotated[Array, "columns", np.object_]
    target_is_1d_: bool
    schema_: Annotated[Schema, "columns inputs"]  # the user's columns to encoded rows
    model_: Annotated[Stage, "inputs outputs"]  # encoded rows to (rows, outputs)
    domain_: Domain
    summary_: FitSummary | None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Call it with `locals()`, from `__init__`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name not in ("self", "__class__"))

    def _from_parameters(self, kind: Callable[..., Kind], **others: Any) -> Kind:
        """A dataclass whose fields, but for the `others`, are our parameters of the same names."""
        parameters = self.__dict__
        return kind(**{name: parameters[name] for name in _field_names(kind) if name in parameters} | others)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self.__dict__

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _check_parameters(self) -> None:
        for name, default in _defaults(type(self).__init__).items():
            # A subclass may add parameters that have no rule.
            if (value := getattr(self, name)) is not default and (rule := self._own_rules.get(name) or RULES.get(name)):
                check_parameter(name, value, rule)

    def _check_fitted(self, sizes: Sizes) -> None:
        """As `Record.check`, for the fitted attributes of a model from a file."""
        require(not vars(self).get("target_is_1d_") or sizes["outputs"] == 1, "target_is_1d_ does not fit the model")
        require(sizes.get("fields") in (None, self.schema_.n_fields), "held_rows_ does not fit the schema")

    @contextmanager
    def _refit(self) -> Iterator[Self]:
        """Yield an unfitted twin, whose state replaces ours only if the block ends without an error or Ctrl-C."""
        self._check_parameters()
        draft = object.__new__(type(self))
        draft.__dict__ = {name: value for name, value in self.__dict__.items() if name[-1] != "_"}
        with use_threads(self.n_threads), show_progress(self.verbose, type(self).__name__):
            yield draft
        self.__dict__ = draft.__dict__

    def _accepts_dask(self, data: Any) -> bool:
        """Whether this is a Dask collection. One that the estimator cannot take is an error."""
        if not is_dask(data):
            return False
        if not self._takes_dask:
            raise TypeError(
                f"{type(self).__name__} does not take Dask collections, as the ELMs and the kernel ELMs do: "
                "call .compute() on the data, or on a sample of its rows."
            )
        return True

    def _paired(self, *arguments: Any) -> tuple[Any, ...]:
        """X, y and the like, with their rows in one order."""
        if not self._takes_dask:
            for data in arguments[:3]:  # groups are computed, whatever the estimator
                self._accepts_dask(data)
        return in_one_order(*arguments)

    def _reading(self, n_columns: int) -> Reading:
        """With nothing to tune, every cell is taken at its word. But a tuned model's values must rebuild it."""
        parameters = self.__dict__
        weights, transform = parameters.get("variable_weights", ""), parameters.get("input_transform")
        rebuilds = (is_array(weights) and np.size(weights) > n_columns) or is_array(transform)
        tunes = any(is_auto(parameters.get(name)) for name in _TUNED)
        return Reading(self._takes_codes, tunes or rebuilds, hasattr(self, "partial_fit"))

    def _training_rows(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Rows:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        raw, vocabulary, self.target_is_1d_ = read_raw(X, y, sample_weight)
        if "dtype" in self.__dict__ and np.dtype(self.dtype) == np.float32:
            require_float32_targets(raw)
        rows, self.schema_ = encode_training(raw, vocabulary, self._reading(vocabulary.n_columns), groups)
        labels = column_names(X if is_dask(X) else as_frame(X)) or []
        if (types := set(map(type, labels))) == {str}:
            self.feature_names_in_ = np.array(labels, object)
        elif str in types:
            validate_data(self, _header(labels), skip_check_array=True)  # it refuses names of mixed types
        self.n_features_in_ = vocabulary.n_columns
        return rows

    @property
    def _names(self) -> list[str] | None:
        return self.feature_names_in_.tolist() if "feature_names_in_" in self.__dict__ else None

    def _check_columns(self, labels: list[Any] | None, n_inputs: int) -> None:
        """The same as in training, or scikit-learn's error."""
        if labels != self._names:
            validate_data(self, _header(labels), reset=False, skip_check_array=True, ensure_2d=False)
        if n_inputs != self.n_features_in_:
            raise ValueError(
                f"X has {n_inputs} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _input_cells(self, X: Any) -> Cells:
        cells = Cells(X, "X")
        self._check_columns(cells.labels, cells.shape[1])
        return cells

    def _streamed_rows(self, X: Any, targets: Table, weights: Array | None) -> tuple[Rows, Schema]:
        is_young = self.__dict__["held_rows_"] is not None  # it keeps the raw rows, to choose its schema again
        if (self.schema_.is_plain or not is_young) and (rows := self._usual_rows(X)) is not None:
            return TableRows(Table(rows, "X"), targets, weights), self.schema_
        return read_later(self._input_cells(X), targets, weights, self.schema_, warns=not is_young)

    def _apply_lazily(self, function: Callable[..., Array], X: Any, with_unseen: bool) -> Any:
        from elmfast._data.dask_order import warn_of_changing_order  # Dask is optional
        from elmfast._data.dask_rows import DaskTable

        table = DaskTable(X, "X")
        self._check_columns(column_names(X), table.n_columns)
        warn_of_changing_order(X)
        return table.map_lazily(function, self.schema_, with_unseen)

    def _usual_rows(self, X: Any) -> Array | None:
        """X as one block of encoded rows, if there is a short way to them."""
        if self._is_plain(X):
            return X
        return few_usual_rows(X, self._names, self.schema_)

    def _is_plain(self, X: Any) -> bool:
        """Whether X is one block of rows that would pass every check unchanged."""
        return (
            type(X) is np.ndarray
            and X.ndim == 2
            and X.dtype == np.float64
            and 0 < X.nbytes <= BLOCK_BYTES
            and X.shape[1] == self.n_features_in_
            and X.flags.c_contiguous
            and X.flags.aligned
            and "feature_names_in_" not in self.__dict__
            and self.schema_.is_plain
            and all_finite(X)
        )

    def _apply(self, function: Callable[..., Array], X: Any, with_unseen: bool = False) -> Array:
        """Run a function of encoded rows over X, block by block, and lazily for Dask. The model must be fitted.

        `with_unseen`: it also takes the cells that training never saw, or None. See `Schema.unseen`.
        """
        if (rows := self._usual_rows(X)) is not None:
            if len(rows) <= _FEW_ROWS:
                return function(rows, None) if with_unseen else function(rows)
            with use_threads(self.n_threads):
                return function(rows, None) if with_unseen else function(rows)
        if self._accepts_dask(X):
            return self._apply_lazily(function, X, with_unseen)
        table = EncodedTable(self.schema_.vocabulary.read(self._input_cells(X), warns=True), self.schema_)
        if table.shape[0] <= _FEW_ROWS:
            return table.apply(function, with_unseen)
        with use_threads(self.n_threads):
            return table.apply(function, with_unseen)

    def _in_domain(self, X: Any) -> Array:
        self._require_fitted()
        return self._apply(partial(seen_and_inside, self.domain_.contains), X, with_unseen=True)

    def _score(self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        X, y, sample_weight = in_one_order(X, y, sample_weight)
        return metric(in_memory(y), in_memory(self.predict(X)), sample_weight=in_memory(sample_weight))

    def _with_input_findings(self, summary: FitSummary) -> FitSummary:
        findings = self.schema_.findings(self._names)
        return replace(summary, decisions=findings + summary.decisions)

    def _outputs(self, X: Any) -> Array:
        self._require_fitted()
        return self._apply(self.model_, X)

    def _shaped_like_target(self, outputs: Array) -> Array:
        return outputs[:, 0] if self.target_is_1d_ else outputs

    @property
    def feature_importances_(self) -> Array:
        """How much the outputs depend on each column of X, summing to 1. It is computed when asked for."""
        self._require_fitted()
        keeps_rows(self)
        with use_threads(self.n_threads):
            return importances(self.model_, self.domain_.landmarks, self.schema_.origins)
