"""Stand-ins for the parameters that are live objects. Rebuilding those would run code that the file chose."""

from copy import deepcopy
from typing import Any, NoReturn

import numpy as np

from elmfast._estimators.parameters import GENERATOR, seed_from
from elmfast._records import Record


class UnsavedSplitter(Record):
    """Takes the place of a `cv` object, so that a new fit does not quietly use other folds."""

    description: str

    def split(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            f"cv was {self.description} when this model was saved, and a model file holds no splitter. "
            "Call set_params(cv=...) before you fit it again."
        )

    get_n_splits = split


def storable(name: str, value: Any) -> Any:
    if GENERATOR.accepts(value):
        return seed_from(deepcopy(value))  # the seed that the next fit would draw
    if name == "cv" and not isinstance(value, int | np.integer | list | tuple | UnsavedSplitter | None):
        return UnsavedSplitter(type(value).__name__)
    return value
