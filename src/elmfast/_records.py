"""The one kind of object that a fitted model holds besides arrays, numbers, strings and tuples."""

from dataclasses import dataclass, fields
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """A frozen dataclass. Its fields are its whole state: cached properties are rebuilt, never saved.

    Class and field names are part of the model format.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
