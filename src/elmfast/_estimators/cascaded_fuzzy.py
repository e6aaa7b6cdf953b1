"""Fuzzy c-regression in a cascaded hidden space."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

from elmfast._estimators.base import with_parameters
from elmfast._estimators.fuzzy_base import FuzzyModel
from elmfast._estimators.parameters import AUTO, NON_NEGATIVE, Rule, one_of, whole_number
from elmfast._families.base import Family
from elmfast._families.fuzzy_cascade import CascadeFamily
from elmfast._fuzzy.describe import Equation, nearest_line
from elmfast._types import Array


@with_parameters
class CascadedFuzzyCRegressor(FuzzyModel):
    """Several smooth curves at once: fuzzy c-regression on compressed random nodes (CHS-FCR).

    The inputs pass through `n_hidden` random nodes, which PCA compresses to `n_components`. Fresh nodes of the inputs
    refill the layer, it is compressed again, and the models regress on the last compression.

    Parameters
    ----------
    n_models : int or "auto"
        "auto" chooses from 1 to 8 on held-out rows, or takes the columns of `init`.
    n_hidden : int
        The width of each layer.
    n_components : int or "auto"
        What each compression keeps; less than `n_hidden`. "auto" is a third of it.
    n_compressions : int
        0 regresses on the nodes themselves (HS-FCR).
    activation : {"sigmoid", "tanh", "relu", "sine"}
    input_scale : float or "auto"
        Multiplies the nodes' pre-activation: larger values allow sharper bends. "auto" takes the smallest of
        eight from 0.1 to 16 that the marginal likelihood allows, and below 1 divides `hidden_bias_` by it.
        0 is the limit in which the models are lines of the inputs; "auto" takes it if curves predict no better.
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
    hidden_weights_, hidden_bias_ : arrays of shape (inputs, nodes) and (nodes,)
        All random nodes: the first layer's, then each refill's.
    input_scale_ : float
    n_components_ : int
        The columns that the models regress on. Directions in which no training row varies are dropped.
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
    fuzziness_, gate_, loss_
        The parameters as they were in `fit`.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only after a fit on a frame.
    """

    _own_rules: ClassVar[dict[str, Rule]] = FuzzyModel._own_rules | {
        "activation": one_of("sigmoid", "tanh", "relu", "sine"),
        "input_scale": AUTO | NON_NEGATIVE,
        "n_components": AUTO | whole_number(1),
        "n_compressions": whole_number(0),
        "n_hidden": whole_number(2),
    }

    _needs = "n_models_", "hidden_"

    n_hidden: int = 100
    n_components: int | str = "auto"
    n_compressions: int = 5
    activation: str = "sigmoid"
    input_scale: float | str = "auto"

    def _family(self, seed: int) -> Family:
        return self._from_parameters(CascadeFamily, seed=seed, fit_intercept=True)

    def _equations(self, X: Array, names: list[str], memberships: Array) -> Iterator[Equation]:
        def curve(model: int, rows: Array) -> Array:
            return self._mixture.models(rows).reshape(len(rows), self.n_models_, -1)[:, model]

        return (nearest_line(partial(curve, model), X, weights, names) for model, weights in enumerate(memberships.T))

    def hidden_layer(self, X: Any) -> Array:
        """H: the last compression, (rows, n_components_); or the nodes' outputs if there is no compression."""
        return self._apply(self.hidden_, X)
