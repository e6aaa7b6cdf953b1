"""From the arguments of `fit` to its rows, and the schema that they are read through."""

from typing import Any, NamedTuple

from elmfast._data.cells import Cells, in_memory, is_dask
from elmfast._data.encoded import EncodedTable, RawTable
from elmfast._data.rows import Rows, TableRows
from elmfast._data.schema import Schema
from elmfast._data.survey import survey
from elmfast._data.tables import Table, read_sample_weight
from elmfast._data.vocabulary import Vocabulary, sight


class Training(NamedTuple):
    rows: Rows
    schema: Schema
    target_is_1d: bool


def in_one_order(X: Any, *partners: Any) -> tuple[Any, ...]:
    """Call it before any of them is read: see `dask_order`. What is not from Dask is returned as it is."""
    if not (is_dask(X) or any(map(is_dask, partners))):
        return X, *partners
    from elmfast._data import dask_order  # Dask is optional

    return dask_order.in_one_order(X, *partners)


def read_training(X: Any, y: Any, sample_weight: Any, keeps_codes: bool = False) -> Training:
    """`keeps_codes`: the model reads categories as codes, by `Rows.levels`. Otherwise they are embedded."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    rows: Rows
    if is_dask(X):
        from elmfast._data.dask_rows import DaskRows

        lazy = DaskRows(X, y, sample_weight)
        schema, summary = survey(lazy, lazy.vocabulary, keeps_codes)
        rows, target_is_1d = lazy.through(schema), lazy.target_is_1d
    else:
        cells, targets = Cells(X, "X"), Table(in_memory(y), "y", allow_1d=True)
        weights = read_sample_weight(in_memory(sample_weight), cells.shape[0])
        vocabulary = Vocabulary.of_numbers(cells.shape[1])
        if cells.grid is None:
            vocabulary = Vocabulary.of(sight(cells, weights), cells.labels)
        numbers = vocabulary.read(cells)
        schema, summary = survey(TableRows(RawTable(numbers), targets, weights), vocabulary, keeps_codes)
        rows = TableRows(EncodedTable(numbers, schema, warns=False), targets, weights, schema.levels)
        target_is_1d = targets.is_1d
    rows.summary = summary
    return Training(rows, schema, target_is_1d)
