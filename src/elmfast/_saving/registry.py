"""The only classes that a file may name: the public estimators and elmfast's records."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

import elmfast
from elmfast._estimators.base import Estimator
from elmfast._records import Record
from elmfast._types import Array, Indices


@cache
def estimator_types() -> dict[str, type[Estimator]]:
    return {name: getattr(elmfast, name) for name in elmfast.__all__ if name[0].isupper()}


def _descendants(kind: type[Record]) -> Iterator[type[Record]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


@cache
def record_types() -> dict[str, type[Record]]:
    estimator_types()  # importing them defines every record
    return {kind.__name__: kind for kind in _descendants(Record) if kind.__module__.startswith("elmfast.")}


def _classes_of(annotation: Any) -> tuple[type, ...]:
    origin = get_origin(annotation)
    if annotation in (Array, Indices):
        return (np.ndarray,)
    if origin in (Union, UnionType):
        return tuple(kind for option in get_args(annotation) for kind in _classes_of(option))
    if origin is Literal:
        return (str,)
    return (float, int) if annotation is float else (origin or annotation,)


@cache
def _field_classes(name: str) -> dict[str, tuple[type, ...]]:
    kind = record_types()[name]
    annotations = get_type_hints(kind)
    return {field.name: _classes_of(annotations[field.name]) for field in fields(kind)}


def make_record(name: str, state: dict[str, Any]) -> Record:
    """A record whose fields have their annotated types. A field that the file lacks takes its default."""
    kind = record_types().get(name)
    if kind is None:
        raise ValueError(f"it holds a {name!r}, which this version of elmfast does not know")
    classes = _field_classes(name)
    for field, value in state.items():
        if not isinstance(value, classes.get(field, ())):
            raise ValueError(f"{name}.{field} cannot be a {type(value).__name__}")
    return kind(**state)
