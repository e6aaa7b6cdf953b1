"""The one kind of object that a fitted model holds besides arrays, numbers, strings and tuples."""

from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np

Sizes: TypeAlias = dict[str, int]  # the lengths that the names in a record's shapes stand for


def _aligned(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_aligned, value))
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.aligned else value


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """A frozen dataclass. Its fields are its whole state: cached properties are rebuilt, never saved.

    `_saving/layout.py` lists those that a file may hold. Loading checks each field against its annotation, which
    may give a shape: see `_invariants.py`.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def check(self, sizes: Sizes) -> None:
        """Raise ValueError for a fault that the annotations, which have been checked, cannot express."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Dask unpickles arrays where they lie in its messages, and compiled code needs them aligned.
        self.__dict__.update({name: _aligned(value) for name, value in state.items()})
