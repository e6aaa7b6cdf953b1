"""The fit of every model that ends in a linear solve: tune, solve under the loss, calibrate."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from elmfast._data.rows import Rows
from elmfast._estimators.base import Estimator
from elmfast._estimators.parameters import is_auto
from elmfast._estimators.regressor import Regressor
from elmfast._loops.correntropy import Correntropy
from elmfast._solvers.base import Solver
from elmfast._tuning.study import Study
from elmfast._types import Array


class SolvedModel(Estimator):
    """Shared by the regressors and the classifiers, which pass their classes as ±1 targets."""

    alpha: float | str
    cv: Any
    standardize: bool
    fit_intercept: bool

    @abstractmethod
    def _make_solver(self, study: Study) -> Solver:
        """Settle every "auto", set the fitted attributes that report them, and return a solver of `study.rows`."""

    @abstractmethod
    def _tunes(self) -> bool:
        """Whether any choice is left to the data."""

    def _study(self, rows: Rows, groups: Any, loss: str = "squared") -> Study:
        return Study(rows, self.cv, groups, loss, self.standardize, self.fit_intercept)


class SolvedRegressor(SolvedModel, Regressor):
    loss: str
    bandwidth: float | str
    max_iter: int
    tol: float
    calibrate: bool | str

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on rows X and one or several targets y. `groups` labels rows that must be held out together."""
        with self._refit() as draft:
            draft._fit_rows(draft._training_rows(X, y, sample_weight), groups)
        return self

    def _fit_rows(self, rows: Rows, groups: Any) -> None:
        study = self._study(rows, groups, "squared" if self.loss == "auto" and not is_auto(self.alpha) else self.loss)
        solver = self._make_solver(study)
        self.loss_ = study.loss
        self.n_iter_, self.n_samples_fit_, self.row_weights_ = 1, rows.n_rows, None
        if self.loss_ == "squared":
            solver.solve(study.rows.weights)
        else:
            bandwidth = None if is_auto(self.bandwidth) else float(self.bandwidth)
            self.row_weights_, self.n_iter_ = Correntropy(bandwidth, self.max_iter, self.tol).fit(solver)
        self.model_ = solver.model
        self._keep_solution(solver)

    def _keep_solution(self, solver: Solver) -> None:
        """A hook for what else the estimator keeps of the final solve."""

    @property
    def robust_weights_(self) -> Array:
        """The final correntropy weight of each training row: near 0 for a lab value to doubt, 1 under squared loss."""
        return np.ones(self.n_samples_fit_) if self.row_weights_ is None else self.row_weights_
