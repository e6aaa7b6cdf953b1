"""MCC-MKELM: every centre has its own random scale."""

from typing import Any

from elmfast._estimators.base import with_parameters
from elmfast._estimators.predictor import Layered
from elmfast._estimators.ridge_regressor import RidgeRegressor
from elmfast._families.base import Family
from elmfast._families.random_scale import RandomScaleFamily


@with_parameters
class RandomScaleELMRegressor(RidgeRegressor, Layered):
    """The correntropy multi-scale kernel ELM: Hᵢⱼ = exp(-γⱼ‖xᵢ-xⱼ‖²) with γⱼ ~ U(0, gamma_max), as a hidden layer.

    Parameters
    ----------
    alpha : float or "auto"
        The ridge in Σwᵢrᵢ² + alpha·‖β‖². 0 gives the Moore–Penrose solution.
    gamma_max : float or "auto"
        The upper end of the scales' range, on the scaled inputs.
    variable_weights : "auto", "learned", "correlation", array or None
        A multiplier per input. "auto" learns them when `gamma_max` is "auto".
    linear_weight : float or "auto"
        The weight of a linear term on the scaled inputs. "auto" is 0 when `gamma_max` is given.
    input_transform : "auto", bool, None or a fitted `input_transform_`
        Squashes skewed and heavy-tailed inputs. "auto" is off when `gamma_max` is given.
    target_transform : "auto", None or a fitted `target_transform_`
        Fits a skewed target on a logarithmic scale, and keeps its mean. "auto" is off when nothing is tuned.
    bounds : "auto", None or (lowest, highest)
        Limits of the predictions, either of which may be None. "auto" finds where the target ends, in a tuned fit.
    partners : "auto", None or a fitted `partners_`
        A second model for rows among a record's. "auto" is off when `alpha` or `gamma_max` is given.
    n_centers : int, "auto", "fast" or None
        How many rows are kernel centres. None is all, and "fast" at most 1,024. "auto" is "fast" when `gamma_max` is
        tuned, and else all while that is affordable.
    loss : "auto", "squared" or "correntropy"
        "auto" is squared when nothing is tuned, else correntropy only if there are gross outliers.
    bandwidth : float or "auto"
        Correntropy's σ in the target's units. "auto" judges each row by its leave-one-out error.
    max_iter : int
        The most reweighting steps. 1, with a numeric `bandwidth`, is the paper's two solves.
    tol : float
        Reweighting stops when no row's weight moves by more than this.
    cv : int, splitter, list of (train, test) or None
        Folds for the automatic choices and the intervals. None picks folds that suit the rows.
    calibrate : bool or "auto"
        Whether to keep out-of-sample residuals for `predict_interval`. "auto" does when anything is tuned.
    standardize : bool
        Scale each input to zero mean and unit deviation.
    fit_intercept : bool
        Add an unpenalised intercept.
    n_threads : int or None
        None is every core that the process may use.
    random_state : int, NumPy generator or None
        Draws the scales, and the centres when they are fewer than the rows.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    alpha_, gamma_max_, variable_weights_, linear_weight_, input_transform_, target_transform_, loss_
    bounds_, partners_
        The values used. Passed back as parameters, they rebuild the model.
    gamma_ : (centres,) array
        The scale that each centre drew. Identical rows share one centre.
    robust_weights_ : (rows,) array
        The final correntropy weight of each training row.
    n_iter_ : int
        Reweighting steps, at least 1.
    n_centers_ : int
        The rows that became centres.
    solver_ : str
        How the system was solved.
    """

    gamma_max: float | str = "auto"
    variable_weights: Any = "auto"
    linear_weight: float | str = "auto"
    input_transform: Any = "auto"
    n_centers: int | str | None = "auto"
    loss: Any = "correntropy"

    def _family(self, seed: int) -> Family:
        return self._from_parameters(RandomScaleFamily, seed=seed)
