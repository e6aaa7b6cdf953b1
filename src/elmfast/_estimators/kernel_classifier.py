"""The kernel ELM classifier."""

from typing import Any

from elmfast._diagnosis.study import Study
from elmfast._estimators.classifier import SolvedClassifier
from elmfast._estimators.kernel_base import KernelModel
from elmfast._estimators.parameters import is_auto
from elmfast._estimators.requests import given_array
from elmfast._tuning.class_search import choose_for_classes
from elmfast._tuning.kernel_search import KernelChoice, fallback_choice
from elmfast._types import Seed

_SPREAD_ROWS = 1000


class KernelELMClassifier(KernelModel, SolvedClassifier):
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
        Squashes skewed and heavy-tailed inputs. "auto" is off when `gamma` is given.
    n_centers : int, "auto" or None
        How many rows are kernel centres. None is all; "auto" is all while that is affordable.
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
        Picks the centres, when they are fewer than the rows.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    alpha_, gamma_, scale_weights_, variable_weights_, linear_weight_, input_transform_
        The values used. Passed back as parameters, they rebuild the model.
    classes_, class_weight_ : (classes,) arrays
    probability_slope_ : float
        `predict_proba` is the softmax of the scores times this.
    n_centers_ : int
        The rows that became centres.
    solver_ : str
        How the system was solved.
    """

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        gamma: Any = "auto",
        kernel: str = "gaussian",
        scale_weights: Any = None,
        variable_weights: Any = "auto",
        linear_weight: float | str = "auto",
        input_transform: Any = "auto",
        n_centers: int | str | None = "auto",
        class_weight: dict[Any, float] | str | None = None,
        cv: Any = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _choose(self, study: Study) -> KernelChoice:
        starts, moves_gamma, moves_alpha = [super()._choose(study)], is_auto(self.gamma), is_auto(self.alpha)
        if not (moves_gamma or moves_alpha):
            return starts[0]
        if moves_gamma and not self._learns_inputs():
            request = self._input_request(study.rows.n_inputs, False)._replace(
                shares=given_array(self.scale_weights), linear_weight=self._linear_request(False)
            )
            plain = fallback_choice(study, request)
            total_variance = plain.inputs.stage(study.trusted(_SPREAD_ROWS).block.X).var(axis=0).sum()
            gammas = plain.gammas / plain.gammas[0] / (total_variance or 1)
            starts.append(plain._replace(gammas=gammas, alpha=0.0 if moves_alpha else float(self.alpha)))
        return choose_for_classes(study, starts, self.kernel, moves_gamma, moves_alpha)
