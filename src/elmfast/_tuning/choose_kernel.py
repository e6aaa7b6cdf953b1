"""The whole search for a kernel: carried-forward values out, marginal likelihood, then a check on held-out folds."""

from elmfast._tuning.kernel_search import KernelChoice, KernelRequest, search_kernel
from elmfast._tuning.study import Study

_DEPENDENT_ROWS = 1024


def choose_kernel(study: Study, request: KernelRequest) -> KernelChoice:
    return search_kernel(study, request, study.sample)
