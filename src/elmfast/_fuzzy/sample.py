"""The rows on which the fuzzy models make their choices, and the trials that are run on them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from elmfast._data.rows import Rows
from elmfast._fuzzy.loop import Models
from elmfast._fuzzy.search import RegimeSearch
from elmfast._fuzzy.solver import FuzzySolver, Setting, Start
from elmfast._fuzzy.space import Space
from elmfast._fuzzy.trials import Trial
from elmfast._progress import progress
from elmfast._solvers.base import Folds
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array, Indices

_ROWS_PER_COEFFICIENT = 2


@dataclass(frozen=True)
class FuzzySample:
    indices: Indices
    rows: Rows
    folds: Folds
    dependent: bool
    setting: Setting
    alpha: float | None  # None is "auto", here and below
    bandwidth: float | None
    n_init: int | None
    seed: int

    def search(self, space: Space) -> RegimeSearch:
        scale = standard_scale(self.setting.summary)
        inputs = scale(self.rows.load().X).compress((scale.factor != 0) | ~scale.factor.any(), axis=1)
        rng = np.random.default_rng(self.seed)
        return RegimeSearch(self.setting.loop(self.rows, space), inputs, self.alpha, self.bandwidth, self.n_init, rng)

    def _trial(self, space: Space, search: RegimeSearch, models: Models, order: Indices | slice) -> Trial:
        shares = search.loop.sharing(models).shares(self.setting.fuzziness)[:, order]
        start = Start(np.ascontiguousarray(shares), models.alpha, self.bandwidth or models.bandwidth)
        trial = Trial(FuzzySolver(self.rows, space, self.setting, self.folds, start), self.dependent)
        return trial.stiffened() if self.dependent and self.alpha is None else trial

    def from_shares(self, space: Space, shares: Array) -> Trial:
        """The models keep their order."""
        search = self.search(space)
        return self._trial(space, search, search.from_shares(shares), slice(None))

    def trials(self, space: Space, counts: range) -> Iterator[Trial]:
        """Each with its models in the order of their mean prediction. Counts that the rows cannot bear are left out."""
        search, models = self.search(space), None
        for count in progress(counts, "models"):
            if models and _ROWS_PER_COEFFICIENT * count * (1 + search.freedom) > self.rows.n_rows:
                return
            models = search.with_models(count, models)
            yield self._trial(space, search, models, np.argsort(models.coefficients[:, 0, 0], kind="stable"))
