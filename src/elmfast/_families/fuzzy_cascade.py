"""CHS-FCR: fuzzy c-regression on compressed random nodes."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.fuzzy import FuzzyFamily
from elmfast._fuzzy.compression import Cascade, count_nodes
from elmfast._fuzzy.sample import FuzzySample
from elmfast._fuzzy.trials import Trial, best_of
from elmfast._memory import require_memory
from elmfast._stages.random_layer import RandomLayer
from elmfast._types import Array, is_auto

_INPUT_SCALES = (0.1, *2.0 ** np.arange(-2, 5))
_STRONG_EVIDENCE = 6  # twice the logarithm of a Bayes factor of 20


class CascadeFamily(FuzzyFamily):
    n_hidden: int
    n_components: Any
    n_compressions: int
    activation: str
    input_scale: Any

    @property
    def tunes(self) -> bool:
        return super().tunes or is_auto(self.input_scale)

    def _regressors(self, diagnosis: Diagnosis) -> Cascade:
        rows, n_components = diagnosis.rows, self.n_hidden
        if self.n_compressions:
            n_components = max(1, self.n_hidden // 3) if is_auto(self.n_components) else int(self.n_components)
            if n_components >= self.n_hidden:
                raise ValueError(f"n_components must be less than n_hidden={self.n_hidden}; got {n_components}.")
        n_nodes = count_nodes(self.n_hidden, n_components, self.n_compressions)
        n_values = rows.n_rows * n_components + 5 * self.n_hidden * min(self.n_hidden, rows.n_rows)
        require_memory(
            n_values + 3 * n_nodes * (rows.n_inputs + min(n_components, rows.n_rows)),
            "Lower n_hidden, n_components or n_compressions",
        )
        scale = self._scale(diagnosis)
        layer = RandomLayer.draw(scale.factor != 0, n_nodes, self.activation, np.random.default_rng(self.seed))
        input_scale = 1.0 if is_auto(self.input_scale) else float(self.input_scale)
        return Cascade(diagnosis.summary, scale, layer, input_scale, self.n_hidden, n_components)

    def _best(self, diagnosis: Diagnosis, sample: FuzzySample, counts: range, shares: Array | None) -> Trial:
        """With an open scale: the smoothest curves that the regimes allow, unless plain lines do as well."""
        curves = super()._best(diagnosis, sample, counts, shares)
        if not is_auto(self.input_scale):
            return curves
        cascade, found = self._regressors(diagnosis), curves.solver.start.shares
        # The first layer will do: the later ones draw nodes of the same kind.
        searches = (sample.search(cascade.rescaled(scale).first_layer.space(sample.rows)) for scale in _INPUT_SCALES)
        costs = np.array([search.ridge(found).cost for search in searches])
        smoothest = cascade.rescaled(_INPUT_SCALES[np.argmax(costs <= costs.min() + _STRONG_EVIDENCE)])
        curves = sample.from_shares(smoothest.space(sample.rows), found)
        if not (is_auto(self.n_models) and is_auto(self.init)):
            return curves
        more_lines = sample.trials(replace(cascade, input_scale=0.0).space(sample.rows), counts)
        line = next(more_lines)
        best, lines = curves if curves.beats(line) else line, best_of(chain([line], more_lines))
        return lines if lines.beats(best) else best
