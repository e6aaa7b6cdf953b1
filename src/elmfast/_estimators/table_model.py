"""What the models of tables share: reading X and y in `fit`, and one path from a new X to a function of its rows."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from elmfast._data.blocks import BLOCK_BYTES
from elmfast._data.cells import Cells, as_frame, column_names, is_dask
from elmfast._data.encoded import apply_to_cells
from elmfast._data.few_rows import few_usual_rows
from elmfast._data.inputs import read_raw
from elmfast._data.magnitudes import require_float32_targets
from elmfast._data.pairing import in_one_order
from elmfast._data.rows import Rows
from elmfast._data.survey import Reading, encode_training
from elmfast._data.tables import is_plain
from elmfast._estimators.base import Estimator, with_parameters
from elmfast._fitted import Fitted
from elmfast._invariants import require
from elmfast._report.importances import importances
from elmfast._threads import use_threads
from elmfast._types import Array, Seed, is_array, is_auto
from elmfast._uncertainty.intervals import Domain

# One tile of rows runs on one thread, so there are no threads to arrange.
_FEW_ROWS = 48
_TUNED = "alpha", "gamma", "gamma_max", "input_scale", "n_hidden", "n_models", "hidden_layer_sizes"


def _header(labels: list[Any] | None) -> Any:
    """What scikit-learn can read these column names from. It does not know every kind of frame."""
    import pandas as pd

    return np.empty((0, 0)) if labels is None else pd.DataFrame(columns=labels)


def keeps_rows(model: "TableModel") -> bool:
    """For the methods that rest on some of the training rows."""
    if model.__sklearn_is_fitted__() and model.fitted_.domain is None:
        raise AttributeError("This model was saved without any of its training rows: fit it again.")
    return True


@with_parameters
class TableModel(Estimator[Fitted]):
    # Whether `fit` reads its rows only through `take`, `map_merge` and `map_rows`.
    _takes_dask: ClassVar[bool] = True
    # Whether the model reads a category's codes, by `Rows.levels`. Otherwise the schema embeds them.
    _takes_codes: ClassVar[bool] = False
    # The attributes that its methods need of each fit.
    _needs: ClassVar[tuple[str, ...]] = ()

    n_threads: int | None = None
    random_state: Seed = None
    verbose: bool = False

    def __dir__(self) -> list[str]:
        fitted = getattr(self, "fitted_", None)
        sections = (fitted, *fitted.fits[0].sections) if fitted else ()
        return [
            *super().__dir__(),
            *(name for each in sections for field in fields(each) if hasattr(self, name := field.name + "_")),
        ]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _check_fitted(self) -> None:
        require(isinstance(self.fitted_, Fitted), "it holds no fitted model")
        for name in self._needs:
            values = value.values() if isinstance(value := getattr(self, name, None), dict) else [value]
            require(all(each is not None for each in values), f"it lacks {name}")

    def _accepts_dask(self, data: Any) -> bool:
        """Whether this is a Dask collection. One that the estimator cannot take is an error."""
        if is_dask(data) and not self._takes_dask:
            raise TypeError(
                f"{type(self).__name__} does not take Dask collections, as the ELMs and the kernel ELMs do: "
                "call .compute() on the data, or on a sample of its rows."
            )
        return is_dask(data)

    def _paired(self, X: Any, y: Any, *others: Any) -> tuple[Any, ...]:
        """With their rows in one order. The weights and the groups are computed, whatever the estimator."""
        for data in (X, y, *others[:1]):
            self._accepts_dask(data)
        return in_one_order(X, y, *others)

    def _reading(self, n_columns: int) -> Reading:
        """With nothing to tune, every cell is taken at its word. But a tuned model's values must rebuild it."""
        parameters = vars(self)
        weights, transform = parameters.get("variable_weights", "auto"), parameters.get("input_transform")
        rebuilds = (is_array(weights) and len(weights) > n_columns) or is_array(transform)
        tunes = any(map(is_auto, map(parameters.get, _TUNED)))
        return Reading(self._takes_codes, tunes or rebuilds, hasattr(type(self), "partial_fit"))

    def _require_target(self, y: Any, remark: str = "") -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.{remark}")

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> tuple[Rows, Fitted]:
        """The training rows, and a fitted state that has no fits yet."""
        self._require_target(y)
        raw, vocabulary = read_raw(X, y, sample_weight)
        if np.dtype(getattr(self, "dtype", float)) == np.float32:
            require_float32_targets(raw)
        reading = self._reading(vocabulary.n_columns)
        rows, schema = encode_training(raw, vocabulary, reading, groups)
        labels = column_names(X if is_dask(X) else as_frame(X)) or []
        types = set(map(type, labels))
        if str in types and len(types) > 1:
            validate_data(self, _header(labels), skip_check_array=True)  # it refuses names of mixed types
        names = np.array(labels, object) if types == {str} else None
        return rows, Fitted(vocabulary.n_columns, rows.n_targets, schema, names, raw.Y.is_1d, reading.screens)

    @property
    def _names(self) -> list[str] | None:
        return None if (names := self.fitted_.feature_names_in) is None else names.tolist()

    def _check_columns(self, labels: list[Any] | None, n_inputs: int) -> None:
        """The same as in training, or scikit-learn's error."""
        if labels != self._names:
            validate_data(self, _header(labels), reset=False, skip_check_array=True, ensure_2d=False)
        if n_inputs != (wanted := self.fitted_.n_features_in):
            raise ValueError(
                f"X has {n_inputs} features, but {type(self).__name__} is expecting {wanted} features as input."
            )

    def _input_cells(self, X: Any) -> Cells:
        cells = Cells(X, "X")
        self._check_columns(cells.labels, cells.shape[1])
        return cells

    def _usual_rows(self, X: Any) -> Array | None:
        """X as one block of encoded rows, if there is a short way to them."""
        schema = self.fitted_.schema
        is_unnamed = self.fitted_.feature_names_in is None
        if is_unnamed and schema.is_plain and is_plain(X, BLOCK_BYTES) and X.shape[1] == schema.n_encoded:
            return X
        return few_usual_rows(X, self._names, schema)

    def _apply(self, function: Callable[..., Array], X: Any, with_unseen: bool = False) -> Array:
        """Run a function of encoded rows over X, block by block, and lazily for Dask.

        `with_unseen`: it also takes the cells that training never saw, or None. See `Schema.unseen`.
        """
        if (rows := self._usual_rows(X)) is not None:
            arguments = rows, *[None] * with_unseen
            if len(rows) <= _FEW_ROWS:
                return function(*arguments)
            with use_threads(self.n_threads):
                return function(*arguments)
        of_cells = partial(apply_to_cells, function, self.fitted_.schema, with_unseen)
        if self._accepts_dask(X):
            from elmfast._data.dask_order import warn_of_changing_order  # Dask is optional
            from elmfast._data.dask_rows import DaskTable

            lazy, any_row = DaskTable(X, "X", False), np.zeros((1, self.fitted_.schema.n_encoded))
            self._check_columns(column_names(X), lazy.n_columns)
            warn_of_changing_order(X)
            return lazy.map_lazily(of_cells, function(any_row, *[None] * with_unseen)[:0])  # type: ignore[return-value]
        with use_threads(self.n_threads):
            return of_cells(self._input_cells(X))

    @property
    def _domain(self) -> Domain:
        keeps_rows(self)
        assert self.fitted_.domain is not None
        return self.fitted_.domain

    @property
    def feature_importances_(self) -> Array:
        """How much the outputs depend on each column of X, summing to 1. It is computed when asked for."""
        with use_threads(self.n_threads):
            return importances(self.fitted_.model, self._domain.landmarks, self.fitted_.schema.origins)
