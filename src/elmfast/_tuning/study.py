"""What the automatic choices learn from the training rows."""

from typing import Any

from elmfast._data.rows import Rows
from elmfast._data.summary import summarise_inputs
from elmfast._features.inputs import standard_scale
from elmfast._solvers.base import Folds


class Study:
    folds: Folds | None = None  # over `rows`; None is leave-one-out

    def __init__(self, rows: Rows, cv: Any, groups: Any, loss: str, standardize: bool, fit_intercept: bool) -> None:
        self.rows, self.fit_intercept = rows, fit_intercept
        self.loss = "squared" if loss == "auto" else loss
        self.summary = summarise_inputs(rows)
        self.scale = standard_scale(self.summary, standardize)
