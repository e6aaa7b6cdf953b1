"""The only classes that a file may name: the public estimators and elmfast's records."""

from collections.abc import Iterator
from functools import cache

import elmfast
from elmfast._estimators.base import Estimator
from elmfast._records import Record


@cache
def estimator_types() -> dict[str, type[Estimator]]:
    return {name: getattr(elmfast, name) for name in elmfast.__all__ if name[0].isupper()}


def descendants(kind: type[Record]) -> Iterator[type[Record]]:
    for child in kind.__subclasses__():
        if child.__module__.startswith("elmfast."):
            yield child
            yield from descendants(child)


@cache
def record_types() -> dict[str, type[Record]]:
    estimator_types()  # importing them defines every record
    return {kind.__name__: kind for kind in descendants(Record)}
