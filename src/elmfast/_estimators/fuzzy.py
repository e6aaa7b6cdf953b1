"""Fuzzy c-regression on polynomials."""

from collections.abc import Iterator
from typing import ClassVar

from elmfast._estimators.base import with_parameters
from elmfast._estimators.fuzzy_base import FuzzyModel
from elmfast._estimators.parameters import Rule, whole_number
from elmfast._families.base import Family
from elmfast._families.fuzzy import PolynomialFamily
from elmfast._fuzzy.describe import Equation
from elmfast._fuzzy.polynomial import monomials
from elmfast._stages.mixture import Products
from elmfast._types import Array


@with_parameters
class FuzzyCRegressor(FuzzyModel):
    """Several lines or polynomials at once, for a process that switches between regimes (FCR).

    The models and the memberships u minimise Σ u^m·(squared residual) + alpha·Σ‖β‖².

    Parameters
    ----------
    n_models : int or "auto"
        "auto" chooses from 1 to 8 on held-out rows, or takes the columns of `init`.
    degree : int
        Each model is a polynomial of this degree in all inputs. Above 1, an input that is more than a quarter of its
        training range outside that range is held at that limit.
    fuzziness : float
        The exponent m > 1. Near 1 each row belongs to one model; larger values share it out.
    alpha : float or "auto"
        The ridge on every model's coefficients, without the intercept. "auto" maximises the marginal likelihood,
        and goes higher on a record or on groups while their held-out error falls.
    gate : {"learned", "centers"}
        How `predict` mixes the models: by a softmax of the inputs fitted to the training rows, or, as in the paper, by
        the distances to the models' centres.
    loss : {"auto", "squared", "correntropy"}
        Under correntropy a row that is far from every model counts in none. "auto" is squared, without the rows that
        are grossly far from every regime; it looks for those whenever anything is tuned.
    bandwidth : float or "auto"
        Correntropy's σ, in the target's units. "auto" is three robust deviations of the noisiest model.
    init : "auto" or array of shape (rows, models)
        "auto" races starts of several kinds. An array gives the starting memberships, and the models keep its order.
    n_init : int or "auto"
        Random starts in the first race. "auto" is 12, or fewer on a wide table.
    max_iter : int
        The most steps of the loop on all rows.
    tol : float
        The loop stops when a step lowers the objective by at most this fraction. 0 runs all `max_iter` steps.
    cv : int, splitter, list of (train, test) or None
        Folds for the automatic choices and the intervals. None picks folds that suit the rows.
    calibrate : bool or "auto"
        Whether to keep out-of-sample residuals for `predict_interval`. "auto" does when anything is tuned.
    partners : "auto", None or a fitted `partners_`
        A second model for rows among a record's. "auto" is off when `n_models`, `alpha` or `init` is given.
    standardize : bool
        Scale each input, and each of several targets, to unit deviation.
    n_threads : int or None
        None is every core that the process may use.
    random_state : int, NumPy generator or None
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    coef_ : array of shape (models, terms), or (models, targets, terms) if y was 2-D
        In the units of X and y. The terms are those of `PolynomialFeatures(degree, include_bias=False)`.
        For a frame with categories or gaps, `summary().regimes` names them.
    intercept_ : array of shape (models,), or (models, targets)
    n_models_ : int
        Models are in rising order of their mean prediction over the training rows, unless `init` is an array.
    memberships_ : array of shape (rows, models)
        The training rows' memberships, from their residuals.
    robust_weights_ : array of shape (rows,)
        Each training row's weight under the loss: near 0 for a lab value to doubt.
    alpha_ : float
    bandwidth_ : float or None
        None unless `loss="correntropy"`.
    objective_ : array of shape (n_iter_,)
        The objective after each step on all rows, in the first target's squared units.
    n_iter_ : int
    target_scale_ : array of shape (targets,)
        Residuals are divided by it before their squares are added over the targets.
    degree_, fuzziness_, gate_, loss_
        The parameters as they were in `fit`.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only after a fit on a frame.
    """

    _own_rules: ClassVar[dict[str, Rule]] = FuzzyModel._own_rules | {"degree": whole_number(1)}

    _needs = "n_models_", "coef_"

    degree: int = 1

    def _family(self, seed: int) -> Family:
        return self._from_parameters(PolynomialFamily, seed=seed, fit_intercept=True)

    @property
    def coef_(self) -> Array:
        coefficients = self.fitted_.shown("coef")
        return coefficients.reshape(*self.intercept_.shape, coefficients.shape[-1])

    @property
    def intercept_(self) -> Array:
        return self._shaped_like_target(self.fitted_.shown("intercept").reshape(self.n_models_, -1))

    def _equations(self, X: Array, names: list[str], memberships: Array) -> Iterator[Equation]:
        coefficients = self.coef_.reshape(self.n_models_, -1, self.coef_.shape[-1])
        factors = monomials(len(names), self.degree_)
        terms = tuple("·".join(names[j - 1] for j in each if j) for each in factors)
        spreads = Products(factors)(X).std(axis=0)
        for intercept, slopes in zip(self.intercept_.reshape(self.n_models_, -1), coefficients, strict=True):
            yield Equation(intercept, slopes, terms, spreads)
