"""The graph's inputs, and the schema that turns them into the rows that the model reads."""

import numpy as np

from elmfast._data.embedding import Embedding
from elmfast._data.field import Field
from elmfast._data.schema import Schema
from elmfast._data.values import GAP_LABEL, WORD
from elmfast._data.vocabulary import Vocabulary
from elmfast._onnx.graph import Graph, Value


def _looked_up(text: Value, labels: tuple[str, ...], otherwise: int) -> Value:
    """Each text's place among the labels."""
    table = {"keys_strings": labels, "values_int64s": range(len(labels)), "default_int64": otherwise}
    return text.LabelEncoder(domain="ai.onnx.ml", **table)


def _from_text(text: Value, field: Field) -> Value:
    """A category's codes, or else the numbers of a column whose words and blanks are gaps."""
    if field.has_levels:  # a number's text is level 0 of the words
        return _looked_up(text, field.labels, 0 if field.kind == WORD else -1).astype(float)
    is_number = _looked_up(text, (GAP_LABEL, *field.labels), -1).Equal(-1)
    return is_number.Where(text, np.array("NaN", object)).astype(float)


def _numbers(graph: Graph, vocabulary: Vocabulary, names: list[str]) -> Value:
    if not vocabulary.categories:
        return graph.add_input("X", len(names))
    as_text = {field.column for field in vocabulary.categories.values()}
    inputs = [graph.add_input(name, dtype=object if k in as_text else float) for k, name in enumerate(names)]
    columns = (
        _from_text(inputs[field.column], field) if field.column in as_text else inputs[field.column]
        for field in vocabulary.fields
    )
    return Value.beside(*(column.Unsqueeze([1]) for column in columns))


def _embedded(x: Value, embedding: Embedding, width: int) -> Value:
    """The points are appended whole, and then each one's first number moves to its code's place."""
    points, order = [], list(range(width))
    for column, table in embedding.by_column.items():
        points.append(x.columns(column).astype(np.int64).rows_of(table))
        order[column] = width
        order += range(width + 1, width := width + table.shape[1])
    return x.beside(*points).columns(order)


def encoded_inputs(graph: Graph, schema: Schema, names: list[str]) -> Value:
    x = _numbers(graph, schema.vocabulary, names)
    gaps = x.Equal(x).Not()  # older runtimes have no float64 IsNaN
    if schema.fences is not None:
        gaps = gaps.Or(x.Less(schema.fences[0])).Or(x.Greater(schema.fences[1]))
    x = gaps.Where(schema.fills, x)
    if len(schema.flagged):
        x = x.beside(gaps.columns(schema.flagged).astype(float))
    return x if schema.embedding is None else _embedded(x, schema.embedding, schema.n_fields + len(schema.flagged))
