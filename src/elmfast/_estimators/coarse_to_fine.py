"""One kernel ELM per scale, each on the residuals of the wider ones."""

from elmfast._estimators.kernel import KernelELMRegressor
from elmfast._families.base import Family
from elmfast._families.coarse_to_fine import CoarseToFineFamily


class CoarseToFineELMRegressor(KernelELMRegressor):
    """Fit the widest scale first, and each narrower one on what is left.

    It has the parameters and attributes of `KernelELMRegressor`, with one difference: `scale_weights` multiply the
    steps' kernels and are all 1 when `gamma` is given, so that each step is a plain kernel ELM with ridge `alpha`.
    One set of correntropy weights serves all steps. With `kernel="wavelet"` this is the paper's algorithm 4.
    """

    def _family(self, seed: int) -> Family:
        return self._from_parameters(CoarseToFineFamily, seed=seed)
