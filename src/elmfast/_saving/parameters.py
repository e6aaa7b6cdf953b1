"""Stand-ins for the parameters that are live objects. Rebuilding those would run code that the file chose."""

from copy import deepcopy
from typing import Any, NoReturn

import numpy as np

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
    if isinstance(value, np.random.RandomState):
        return int(deepcopy(value).randint(2**31))  # the seed that the next fit would draw
    if isinstance(value, np.random.Generator):
        return int(deepcopy(value).integers(2**31))
    if name == "cv" and not isinstance(value, int | np.integer | list | tuple | UnsavedSplitter | None):
        return UnsavedSplitter(type(value).__name__)
    return value
