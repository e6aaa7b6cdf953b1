"""The kernel ELM regressor."""

from elmfast._estimators.base import with_parameters
from elmfast._estimators.kernel_base import KernelModel
from elmfast._estimators.ridge_regressor import RidgeRegressor


@with_parameters
class KernelELMRegressor(RidgeRegressor, KernelModel):
    """Kernel ELM on a sum of Gaussian or wavelet kernels, which tunes itself and shrugs off bad lab values.

    Parameters
    ----------
    alpha : float or "auto"
        The ridge in Σwᵢrᵢ² + alpha·‖β‖². 0 gives the Moore–Penrose solution.
    gamma : float, sequence of floats or "auto"
        The scales in Σ_r scale_weights[r]·exp(-gamma[r]·‖x-z‖²), on the scaled inputs.
    kernel : "gaussian" or "wavelet"
    scale_weights : sequence of floats, "auto" or None
        None is equal weights when `gamma` is given, else "auto".
    variable_weights : "auto", "learned", "correlation", array or None
        A multiplier per input. "auto" learns them when `gamma` is "auto".
    linear_weight : float or "auto"
        The weight of a linear term on the scaled inputs. "auto" is 0 when `gamma` is given.
    input_transform : "auto", bool, None or a fitted `input_transform_`
        Squashes skewed and heavy-tailed inputs, or whitens correlated ones. "auto" is off when `gamma` is given.
    target_transform : "auto", None or a fitted `target_transform_`
        Fits a skewed target on a logarithmic scale, and keeps its mean. "auto" is off when nothing is tuned.
    bounds : "auto", None or (lowest, highest)
        Limits of the predictions, either of which may be None. "auto" finds where the target ends, in a tuned fit.
    partners : "auto", None or a fitted `partners_`
        Boosted trees, and a second model for rows among a record's. "auto" is off when `alpha` or `gamma` is given.
    rough_term : "auto", bool, None or a fitted `rough_term_`
        A term on the inputs' ranks that can follow steps. "auto" is off when `gamma` or `scale_weights` is given.
    n_centers : int, "auto", "fast" or None
        How many rows are kernel centres. None is all. "fast" solves only as exactly as the noise makes worth while.
        "auto" is "fast" if `gamma` is "auto", and else all while that is affordable.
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
        Picks the centres, when `n_centers` leaves fewer than the rows.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    alpha_, gamma_, scale_weights_, variable_weights_, linear_weight_, input_transform_, rough_term_, loss_
    target_transform_, bounds_, partners_
        The values used. Passed back as parameters, with `n_centers="fast"`, they rebuild the model.
    robust_weights_ : (rows,) array
        The final correntropy weight of each training row.
    n_iter_ : int
        Reweighting steps, at least 1.
    n_centers_ : int
        The rows that became centres.
    solver_ : str
        How the system was solved.
    """
