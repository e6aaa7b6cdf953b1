"""The fit of every model that ends in a linear solve: tune, solve under the loss, calibrate."""

from abc import abstractmethod
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from elmfast._data.rows import Rows, evenly
from elmfast._data.tables import in_memory
from elmfast._diagnosis.study import Holdout, Study
from elmfast._estimators.base import Estimator
from elmfast._estimators.parameters import check_parameter, given, is_auto, number
from elmfast._estimators.regressor import Regressor
from elmfast._robust.correntropy import ACCEPTED, Correntropy, Reweighted, count_rejected
from elmfast._robust.outliers import shows_outliers
from elmfast._solvers.base import HeldOut, Solver
from elmfast._types import Array, Indices
from elmfast._uncertainty.intervals import Calibration, Domain, calibration_of, fold_distances, landmark_count

_COVERAGE = number("a number between 0 and 1", lambda value: 0 < value < 1)
_CALIBRATION_ROWS = 2000
_RETUNINGS = 3


def _group_codes(groups: Any, n_rows: int) -> Indices:
    labels = np.asarray(in_memory(groups))
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must have one label for each of the {n_rows} rows, but its shape is {labels.shape}.")
    names, codes = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError("groups must hold at least two labels, so that one can be held out.")
    return codes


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

    def _needs_held_out(self, loss: str) -> bool:
        return True

    def _merges_repeats(self, loss: str) -> bool:
        return self._tunes() or self._needs_held_out(loss)

    def _holdout(self, rows: Rows, groups: Any) -> Holdout:
        codes = None if groups is None else _group_codes(groups, rows.n_rows)
        if self.cv is None:
            return Holdout(groups=codes)
        by_groups = codes is not None and isinstance(self.cv, int | np.integer)
        splitter = GroupKFold(self.cv) if by_groups else check_cv(self.cv)
        positions, target = np.arange(rows.n_rows), rows.map_rows(attrgetter("Y"))
        labels = target[:, 0] if rows.n_targets == 1 else target.argmax(axis=1)
        try:
            splits = [(positions[train], positions[test]) for train, test in splitter.split(positions, labels, codes)]
        except IndexError as error:
            raise ValueError(f"cv must give indices of the {rows.n_rows} rows: {error}") from None
        if not splits:
            raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list or a splitter.")
        return Holdout(splits=splits)

    def _study(self, rows: Rows, groups: Any, loss: str = "squared") -> Study:
        holdout = self._holdout(rows, groups)
        return Study(rows, holdout, loss, self.standardize, self.fit_intercept, self._merges_repeats(loss))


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

    def _calibrates(self) -> bool:
        return self._tunes() if is_auto(self.calibrate) else bool(self.calibrate)

    def _needs_held_out(self, loss: str) -> bool:
        return self._calibrates() or loss == "auto" or (loss == "correntropy" and is_auto(self.bandwidth))

    def _fit_rows(self, rows: Rows, groups: Any) -> None:
        study = self._study(rows, groups, "squared" if self.loss == "auto" and not is_auto(self.alpha) else self.loss)
        solver, reweighted = self._solve_under_loss(study)
        held_out = reweighted.held_out
        self._keep_weights(study, reweighted, rows.n_rows)
        self.model_ = solver.model
        self._keep_solution(solver)
        landmark_rows = study.spread_rows(landmark_count(rows.n_inputs))
        self.domain_ = Domain(study.summary, study.rows.take(landmark_rows).X)
        self.calibration_: Calibration | None = None
        if self._calibrates():
            if held_out is None or study.folds:
                held_out = solver.held_out(study.folds)
            self.calibration_ = self._calibration(study, held_out, landmark_rows)

    def _solve_under_loss(self, study: Study) -> tuple[Solver, Reweighted]:
        solver = self._make_solver(study)
        if study.loss != "correntropy":
            solver.solve(study.rows.weights)
            # "auto" is still open if the tuning did not see every row.
            held_out = solver.held_out() if study.loss == "auto" else None
            if held_out is None or not shows_outliers(held_out, study.rows):
                return solver, Reweighted(None, 1, held_out)
            study.loss = "correntropy"
        loop = Correntropy(given(self.bandwidth), self.max_iter, self.tol, only_gross=self.loss == "auto")
        reweighted = loop.fit(solver, study.robust)
        # Choices that were made with the outliers still in are made again without them.
        for _ in range(_RETUNINGS if study.robust is None and self._tunes() else 0):
            if count_rejected(reweighted.weights) <= 1.1 * count_rejected(study.robust):
                break
            study.robust = reweighted.weights
            del solver  # or two sets of matrices would exist at once
            solver = self._make_solver(study)
            reweighted = loop.fit(solver, study.robust)
        return solver, reweighted

    def _keep_weights(self, study: Study, reweighted: Reweighted, n_rows: int) -> None:
        weights = reweighted.weights
        if weights is not None and self.loss == "auto" and weights.min() == 1:
            weights = None
        self.loss_ = "squared" if weights is None else "correntropy"
        self.n_iter_, self.n_samples_fit_, study.robust = reweighted.n_iter, n_rows, weights
        self.row_weights_ = weights if weights is None or study.of_row is None else weights[study.of_row]

    def _keep_solution(self, solver: Solver) -> None:
        """A hook for what else the estimator keeps of the final solve."""

    def _calibration(self, study: Study, held_out: HeldOut, landmark_rows: Indices) -> Calibration:
        rows = (
            np.unique(np.concatenate([test for _, test in study.folds])) if study.folds else study.spread_rows(20_000)
        )
        rows = rows[np.isfinite(held_out.residuals[rows, 0])]
        if study.robust is not None:
            rows = rows[study.robust[rows] >= ACCEPTED * study.robust[rows].max()]
        rows = rows[evenly(len(rows), _CALIBRATION_ROWS)]
        X, Y, _ = study.rows.take(rows)
        distances = fold_distances(self.domain_, landmark_rows, X, rows, study.folds)
        return calibration_of(held_out.residuals[rows], distances, Y.std(axis=0))

    @property
    def robust_weights_(self) -> Array:
        """The final correntropy weight of each training row: near 0 for a lab value to doubt, 1 under squared loss."""
        return np.ones(self.n_samples_fit_) if self.row_weights_ is None else self.row_weights_

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """(lower, upper) bounds that hold about `coverage` of new lab values, and widen away from the training rows."""
        self._require_fitted()
        check_parameter("coverage", coverage, _COVERAGE)
        if (calibration := self.calibration_) is None:
            raise ValueError("This model kept no out-of-sample residuals: fit it with calibrate=True.")

        def bounds(rows: Array) -> Array:
            half_widths = calibration.half_widths(self.domain_, rows, coverage)
            return self.model_(rows)[:, None] + half_widths[:, None] * [[-1], [1]]

        both = self._apply(bounds, X)
        return self._shaped_like_target(both[:, 0]), self._shaped_like_target(both[:, 1])

    def in_domain(self, X: Any) -> Array:
        """False for rows unlike any in training, such as a failed sensor's, whose predictions are guesses."""
        self._require_fitted()
        return self._apply(self.domain_.contains, X)
