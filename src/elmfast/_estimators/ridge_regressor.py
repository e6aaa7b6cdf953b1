"""The regressors whose loss and whose targets are handled by the shared fit: all but the fuzzy ones."""

from typing import Any, Self

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, MOST_COLUMNS
from elmfast._data.rows import Rows
from elmfast._data.survey import Reading
from elmfast._diagnosis.folds import Holdout
from elmfast._estimators.base import with_parameters
from elmfast._estimators.regressor import Regressor
from elmfast._ext.runtime import parallel_map, thread_limit
from elmfast._families.base import Family
from elmfast._fit import Task
from elmfast._fitted import Fit, is_same
from elmfast._invariants import require
from elmfast._robust.correntropy import Loss
from elmfast._stages.warp import Warp
from elmfast._targets.grouping import divided, gathered, group_targets
from elmfast._types import Indices, given, is_array, is_auto, value_for

_FOR_ALL_TARGETS = ("cv", "dtype", "n_threads", "random_state", "verbose")


@with_parameters
class RidgeRegressor(Regressor):
    """Several targets may be fitted in groups. So a parameter may be a dict, from each target's number to its value."""

    target_transform: Any = "auto"
    bounds: Any = "auto"
    fit_intercept: bool = True

    def _given_by_target(self) -> dict[str, dict[int, Any]]:
        return {name: value for name, value in vars(self).items() if type(value) is dict and name[0] != "_"}

    def _for_targets(self, targets: Indices) -> Self:
        """An unfitted model with the parameters for these targets."""
        return type(self)(**{name: value_for(value, targets) for name, value in self.get_params(deep=False).items()})

    def _check_parameters(self) -> None:
        if not (given := self._given_by_target()):
            return super()._check_parameters()
        numbers = np.arange(max(1, *map(len, given.values())))
        for name, values in given.items():
            require(name not in _FOR_ALL_TARGETS, f"{name} cannot be a dict: it is the same for all targets.")
            require(
                values.keys() == set(numbers), f"{name} must have the keys 0 to {numbers[-1]}, one for each target."
            )
        for targets in numbers[:, None]:
            self._for_targets(targets)._check_parameters()

    def _reading(self, n_columns: int) -> Reading:
        for values in self._given_by_target().values():
            return max(self._for_targets(np.array([target]))._reading(n_columns) for target in values)
        return super()._reading(n_columns)

    def _loss(self, tunes: bool) -> Loss:
        """A given bandwidth is meant for the target as it is, so no warp is tried then."""
        name = "squared" if self.loss == "auto" and not tunes else self.loss
        warp = Warp(*map(float, self.target_transform)) if is_array(self.target_transform) else None
        tries_warp = tunes and is_auto(self.target_transform) and is_auto(self.bandwidth) and self.fit_intercept
        return Loss(name, given(self.bandwidth), self.max_iter, self.tol, warp, tries_warp)

    def _task(self, rows: Rows, family: Family, holdout: Holdout) -> Task:
        """With no ridge the user asks for the exact least squares, which no limit of ours may spoil."""
        bounds = None if is_auto(self.bounds) and (self.alpha == 0 or not family.tunes) else self.bounds
        return super()._task(rows, family, holdout)._replace(bounds=bounds)

    def _fit_all(self, rows: Rows, holdout: Holdout, seed: int) -> tuple[Fit, ...]:
        """Targets that share a fit share its choices, so those that need others get fits of their own."""
        n_targets, by_target = rows.n_targets, self._given_by_target()
        for name, values in by_target.items():
            require(len(values) == n_targets, f"{name} has values for {len(values)} targets, but y has {n_targets}.")
        if by_target:
            groups = gathered(
                range(n_targets),
                lambda group, target: all(is_same(each[target], each[group[0]]) for each in by_target.values()),
            )
        elif n_targets > 1 and self._family(seed).splits_targets:
            groups = group_targets(rows, self._loss(True).is_robust)
        else:
            return super()._fit_all(rows, holdout, seed)
        Y, fits = rows.targets(), []

        def fit_of(group: Indices) -> Fit:
            fit = self._for_targets(group)._fit_one(rows.with_targets(Y[:, group]), holdout, seed)[0]
            return fit.but(targets=group)

        # A small fit cannot keep the threads busy, and takes little memory. So several run side by side.
        is_small = rows.n_rows <= ENOUGH_ROWS // 2 and rows.n_inputs <= MOST_COLUMNS
        while groups:
            side_by_side = is_small and len(groups) >= 2 * thread_limit()
            found, groups = (parallel_map if side_by_side else map)(fit_of, groups), []
            for fit in found:
                if not by_target and (parts := divided(fit.targets, fit.summary)):
                    groups += parts
                else:
                    fits.append(fit)
        return tuple(sorted(fits, key=lambda fit: fit.targets[0]))
