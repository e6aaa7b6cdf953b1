"""Fuzzy c-regression in a cascaded hidden space."""

from typing import Any, ClassVar

from elmfast._data.rows import Block, Rows, TableRows
from elmfast._estimators.fuzzy_base import FuzzyModel
from elmfast._estimators.parameters import AUTO, Rule, one_of, whole_number
from elmfast._fuzzy.compression import cascaded_space, count_nodes, hidden_space
from elmfast._fuzzy.problem import Problem
from elmfast._fuzzy.space import Space, within_reach
from elmfast._memory import require_memory
from elmfast._stages.core import Dense, Scale, Stage
from elmfast._stages.random_layer import RandomLayer
from elmfast._types import Array, Seed, is_auto

_INPUT_SCALES = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)


def _still_bent(layer: RandomLayer, input_scale: float) -> RandomLayer:
    """Keep a small scale from shrinking the biases: near 0 a sigmoid has no quadratic term, only a cubic one."""
    return RandomLayer(layer.weights, layer.bias / min(input_scale, 1), layer.activation)


class CascadedFuzzyCRegressor(FuzzyModel):
    """Several smooth curves at once: fuzzy c-regression on compressed random nodes (CHS-FCR).

    The inputs pass through `n_hidden` random nodes, which PCA compresses to `n_components`. Fresh nodes of the inputs
    refill the layer, it is compressed again, and the models regress on the last compression.

    Parameters
    ----------
    n_models : int or "auto"
        "auto" chooses from 1 to 8 by the Bayesian information criterion.
    n_hidden : int
        The width of each layer.
    n_components : int or "auto"
        What each compression keeps; less than `n_hidden`. "auto" is a third of it.
    n_compressions : int
        0 regresses on the nodes themselves (HS-FCR).
    activation : {"sigmoid", "tanh", "relu", "sine"}
    input_scale : float or "auto"
        Multiplies the nodes' pre-activation: larger values allow sharper bends. "auto" takes the smallest of
        0.1, 0.25, 0.5, 1, 2 and 4 that the marginal likelihood allows, and below 1 divides `hidden_bias_` by it.
    fuzziness : float
        The exponent m > 1. Near 1 each row belongs to one model; larger values share it out.
    alpha : float or "auto"
        The ridge on every model's coefficients, without the intercept. "auto" maximises the marginal likelihood.
    gate : {"learned", "centers"}
        How `predict` mixes the models: by a softmax of the inputs fitted to the training rows, or, as in the paper, by
        the distances to the models' centres.
    loss : {"squared", "correntropy"}
        Under correntropy a row that is far from every model counts in none.
    bandwidth : float or "auto"
        Correntropy's σ, in the target's units. "auto" is three robust deviations of the noisiest model.
    init : "auto" or array of shape (rows, models)
        "auto" races starts of several kinds. An array gives the starting memberships, and the models keep its order.
    n_init : int
        Random starts in the first race, beside those that need no seed.
    max_iter : int
        The most steps of the loop on all rows.
    tol : float
        The loop stops when a step lowers the objective by at most this fraction. 0 runs all `max_iter` steps.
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
        Each training row's correntropy weight; 1 under the squared loss.
    alpha_ : float
    bandwidth_ : float or None
        None under the squared loss.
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
        "n_components": AUTO | whole_number(1),
        "n_compressions": whole_number(0),
        "n_hidden": whole_number(2),
    }

    n_hidden: int
    n_components: int | str
    n_compressions: int
    activation: str
    input_scale: float | str

    def __init__(
        self,
        n_models: int | str = 2,
        *,
        n_hidden: int = 100,
        n_components: int | str = "auto",
        n_compressions: int = 5,
        activation: str = "sigmoid",
        input_scale: float | str = "auto",
        fuzziness: float = 2.0,
        alpha: float | str = "auto",
        gate: str = "learned",
        loss: str = "squared",
        bandwidth: float | str = "auto",
        init: Any = "auto",
        n_init: int = 12,
        max_iter: int = 100,
        tol: float = 1e-6,
        standardize: bool = True,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _components(self) -> int:
        if not self.n_compressions:
            return self.n_hidden
        n_components = max(1, self.n_hidden // 3) if is_auto(self.n_components) else int(self.n_components)
        if n_components >= self.n_hidden:
            raise ValueError(f"n_components must be less than n_hidden={self.n_hidden}; got {n_components}.")
        return n_components

    def _space_of(self, rows: Rows, inputs: Stage, layer: RandomLayer, input_scale: float, n_nodes: int) -> Space:
        nodes = Dense(input_scale * layer.weights[:, :n_nodes], input_scale * layer.bias[:n_nodes], self.activation)
        if not self.n_compressions:
            return hidden_space(rows, inputs, nodes)
        return cascaded_space(rows, inputs, nodes, self.n_hidden, self._components())

    def _choose_scale(self, problem: Problem, inputs: Stage, layer: RandomLayer) -> float:
        """On the first layer alone: the later ones draw nodes of the same kind."""
        sample = problem.sample
        rows = TableRows.of(Block(sample.X, problem.Y[sample.indices], sample.weights))

        def columns(input_scale: float) -> Array:
            return self._space_of(rows, inputs, _still_bent(layer, input_scale), input_scale, self.n_hidden).Z

        return _INPUT_SCALES[problem.smoothest_columns(columns(1.0), map(columns, _INPUT_SCALES))]

    def _make_space(self, problem: Problem, scale: Scale) -> Space:
        rows, n_components = problem.rows, self._components()
        n_nodes = count_nodes(self.n_hidden, n_components, self.n_compressions)
        n_values = rows.n_rows * n_components + 5 * self.n_hidden * min(self.n_hidden, rows.n_rows)
        require_memory(
            8 * (n_values + 3 * n_nodes * (rows.n_inputs + min(n_components, rows.n_rows))),
            "Lower n_hidden, n_components or n_compressions",
        )
        layer = RandomLayer.draw(scale.factor != 0, n_nodes, self.activation, problem.rng)
        inputs = within_reach(problem.summary, scale)
        if is_auto(self.input_scale):
            self.input_scale_ = self._choose_scale(problem, inputs, layer)
            layer = _still_bent(layer, self.input_scale_)
        else:
            self.input_scale_ = float(self.input_scale)
        self.hidden_weights_, self.hidden_bias_ = layer.weights, layer.bias
        space = self._space_of(rows, inputs, layer, self.input_scale_, n_nodes)
        self.hidden_, self.n_components_ = space.hidden, space.Z.shape[1]
        return space

    def hidden_layer(self, X: Any) -> Array:
        """H: the last compression, (rows, n_components_); or the nodes' outputs if there is no compression."""
        self._require_fitted()
        return self._apply(self.hidden_, X)
