"""What both fuzzy regressors share: everything but the columns that their models regress on."""

from abc import abstractmethod
from functools import partial
from math import inf
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from elmfast._data.rows import Rows
from elmfast._data.tables import Table
from elmfast._estimators.parameters import (
    AUTO,
    Rule,
    generator_from,
    number,
    numbers,
    one_of,
    whole_number,
)
from elmfast._estimators.regressor import Regressor
from elmfast._ext.fuzzy import share_out
from elmfast._ext.layers import rescale
from elmfast._families.base import Family
from elmfast._fuzzy.loop import SQUARED, FuzzyLoop, Solution
from elmfast._fuzzy.problem import Problem
from elmfast._fuzzy.search import MOST_MODELS, Settings
from elmfast._fuzzy.space import Space, followed_by
from elmfast._invariants import require
from elmfast._memory import require_memory
from elmfast._records import Sizes
from elmfast._robust.correntropy import gaussian_weights
from elmfast._stages.core import Dense, Scale, Stage, chain
from elmfast._stages.mixture import Mixture, Proximity, in_strips
from elmfast._types import Array, Seed, given, is_auto


class FuzzyModel(Regressor):
    _takes_dask = False
    _own_rules: ClassVar[dict[str, Rule]] = {
        "n_models": AUTO | whole_number(1),
        "fuzziness": number("a number above 1", lambda value: 1 < value < inf),
        "gate": one_of("learned", "centers"),
        "init": AUTO | numbers("a (rows, models) array of memberships of at least 0", 2, lambda array: array >= 0),
        "loss": one_of("squared", "correntropy"),
        "n_init": whole_number(0),
    }

    n_models: int | str
    fuzziness: float
    alpha: float | str
    gate: str
    loss: str
    bandwidth: float | str
    init: Any
    n_init: int
    max_iter: int
    tol: float
    standardize: bool
    random_state: Seed
    model_: Annotated[Mixture, "inputs outputs"]
    n_models_: Annotated[int, "models"]
    memberships_: Annotated[Array, "rows? models"]
    target_scale_: Annotated[Array, "outputs"]
    fuzziness_: float
    gate_: str

    def _check_fitted(self, sizes: Sizes) -> None:
        super()._check_fitted(sizes)
        require(self.model_.gate.output_width(sizes["inputs"]) == self.n_models_, "n_models_ does not fit the model")
        require(1 < self.fuzziness_ < inf, "fuzziness_ is not above 1")

    @abstractmethod
    def _make_space(self, problem: Problem, scale: Scale) -> Space:
        """The columns of the rows, which `scale` takes to the model's units."""

    def _keep_models(self, weights: Array, bias: Array, scale: Scale) -> None:
        """A hook for the (columns, models·targets) weights, in the targets' units."""

    def _family(self, seed: int) -> Family:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Fit on rows X and one or several targets y, which share their memberships."""
        with self._refit() as draft:
            draft._fit_rows(draft._training_rows(X, y, sample_weight))
        return self

    def _start(self, n_rows: int) -> Array | None:
        """The user's memberships, each row scaled to sum to 1."""
        if is_auto(self.init):
            return np.ones((n_rows, 1)) if self.n_models == 1 else None
        start = np.ascontiguousarray(self.init, np.float64)
        wanted = (n_rows, start.shape[1] if is_auto(self.n_models) else self.n_models)
        if start.shape != wanted:
            raise ValueError(
                f"init must have one row per sample and one column per model, {wanted}; got {start.shape}."
            )
        totals = np.einsum("ij->i", start)
        return rescale(start, row_scale=1 / np.where(totals > 0, totals, 1))

    def _problem(self, rows: Rows) -> Problem:
        bandwidth = given(self.bandwidth) if self.loss == "correntropy" else SQUARED
        settings = Settings(given(self.n_models), given(self.alpha), bandwidth, self.n_init)
        require_memory(
            8 * rows.n_rows * (2 * (settings.n_models or MOST_MODELS) + rows.n_targets + 2), "Lower n_models"
        )
        start, rng = self._start(rows.n_rows), generator_from(self.random_state)
        return Problem(rows, settings, float(self.fuzziness), start, self.standardize, rng)

    def _fit_rows(self, rows: Rows) -> None:
        problem = self._problem(rows)
        scale = problem.scale
        if not self.standardize:
            scale = Scale(np.zeros(rows.n_inputs), (scale.factor != 0).astype(np.float64))
        space = self._make_space(problem, scale)
        loop, solution = problem.solve(space.Z, self.max_iter, self.tol)
        self._report(problem, loop, solution)
        coefficients = solution.coefficients * problem.target_unit[:, None]
        coefficients[:, :, 0] += problem.target_center
        weights, bias = space.on_columns(coefficients.reshape(-1, coefficients.shape[2]))
        self._keep_models(weights, bias, scale)
        # The centres need the hidden columns anyway, so the models then read them too.
        folded = self.gate == "learned"
        models = followed_by(space.hidden, weights, bias) if folded else chain(space.hidden, Dense(weights, bias))
        self.model_ = Mixture(models, self._make_gate(problem, space, loop, solution))

    def _report(self, problem: Problem, loop: FuzzyLoop, solution: Solution) -> None:
        self.memberships_, sizes = loop.memberships(solution)
        self.n_models_, self.n_iter_ = len(solution.coefficients), len(solution.objectives)
        self.alpha_ = float(solution.alpha)
        self.fuzziness_, self.gate_, self.loss_ = loop.fuzziness, self.gate, self.loss
        self.target_scale_, unit = problem.target_unit, float(problem.target_unit[0])
        self.objective_ = np.array(solution.objectives) * unit**2
        robust = solution.bandwidth != SQUARED
        self.bandwidth_ = float(solution.bandwidth) * unit if robust else None
        self.row_weights_ = gaussian_weights(sizes, solution.bandwidth) if robust else None

    def _make_gate(self, problem: Problem, space: Space, loop: FuzzyLoop, solution: Solution) -> Stage:
        if self.n_models_ == 1:
            return chain(Dense(np.zeros((self.n_features_in_, 1)), np.zeros(1)))
        if self.gate == "learned":
            return problem.learn_gate(loop, solution, self.robust_weights_)
        held, sums = solution.moments[:, :1, 0], solution.moments[:, 1 : 1 + loop.Z.shape[1], 0]
        centers = space.mean + np.einsum("ik,jk->ij", sums / np.where(held > 0, held, 1), space.axes)
        return chain(space.hidden, Proximity(centers, loop.fuzziness / (loop.fuzziness - 1)))

    @property
    def robust_weights_(self) -> Array:
        """The final correntropy weight of each training row: near 0 if it belongs to no model, 1 under squared loss."""
        return np.ones(len(self.memberships_)) if self.row_weights_ is None else self.row_weights_

    def _model_outputs(self, X: Any) -> Array:
        self._require_fitted()
        outputs = self._apply(partial(in_strips, self.model_.models), X)
        return outputs.reshape(len(outputs), self.n_models_, -1)

    def predict_models(self, X: Any) -> Array:
        """Each model's prediction: (rows, models), or (rows, models, targets) if y was 2-D in `fit`."""
        outputs = self._model_outputs(X)
        return outputs[:, :, 0] if self.target_is_1d_ else outputs

    def memberships(self, X: Any, y: Any = None) -> Array:
        """(rows, models) memberships that sum to 1: from the residuals if y is given, and otherwise from the gate."""
        self._require_fitted()
        if y is None:
            # The centres' scores are those of u^m, by which the models are mixed.
            scores = self._apply(partial(in_strips, self.model_.gate), X)
            return softmax(scores / self.fuzziness_ if self.gate_ == "centers" else scores, axis=1)
        outputs, targets = self._model_outputs(X), Table(y, "y", allow_1d=True)
        if targets.shape != (wanted := (len(outputs), outputs.shape[2])):
            raise ValueError(
                f"y must have one row per row of X and one column per target, {wanted}; got {targets.shape}."
            )
        residuals = (outputs - targets.read(slice(None))[:, None]) / self.target_scale_
        return share_out(np.einsum("kit,kit->ki", residuals, residuals), self.fuzziness_)[0]
