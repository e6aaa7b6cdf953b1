"""The kernel ELM classifier."""

from elmfast._estimators.base import with_parameters
from elmfast._estimators.classifier import Classifier
from elmfast._estimators.kernel_base import KernelModel


@with_parameters
class KernelELMClassifier(Classifier, KernelModel):
    """Kernel ELM with one ±1 output for each class, and calibrated probabilities.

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
    rough_term : "auto", bool, None or a fitted `rough_term_`
        A term on the inputs' ranks that can follow steps. "auto" is off when `gamma` or `scale_weights` is given.
    n_centers : int, "auto", "fast" or None
        How many rows are kernel centres. None is all. "fast" solves only as exactly as the noise makes worth while.
        "auto" is "fast" if `gamma` is "auto", and else all while that is affordable.
    score_map : "auto", None or a fitted `score_map_`
        An affine map from the outputs to the classes' logits. "auto" fits one if `alpha` is "auto".
    partners : "auto", None or a fitted `partners_`
        Boosted trees, and a second model for rows among a record's. "auto" is off when `alpha` or `gamma` is given.
    class_weight : dict, "balanced" or None
        Multiplies each row's weight. "balanced" gives every class the same total.
    cv : int, splitter, list of (train, test) or None
        Folds for the automatic choices and the probabilities. None picks folds that suit the rows.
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
    alpha_, gamma_, scale_weights_, variable_weights_, linear_weight_, input_transform_, rough_term_, score_map_
    partners_
        The values used. Passed back as parameters, they rebuild the model.
    classes_, class_weight_ : (classes,) arrays
    probability_slope_ : float
        `predict_proba` is the softmax of the scores times this.
    n_centers_ : int
        The rows that became centres.
    solver_ : str
        How the system was solved.
    """
