"""The one kind of object that a fitted model holds besides arrays, numbers, strings and tuples."""

from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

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

    def shown(self, name: str) -> Any:
        """What an estimator that holds this record shows under this name, with an underscore added."""
        return getattr(self, name)

    def but(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, in a third of its time, which matters to a stream of single rows."""
        other, state = object.__new__(type(self)), vars(self) | changes
        for cached in state.keys() - self.__dataclass_fields__.keys():
            del state[cached]
        object.__setattr__(other, "__dict__", state)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Dask unpickles arrays where they lie in its messages, and compiled code needs them aligned.
        vars(self).update({name: _aligned(value) for name, value in state.items()})
