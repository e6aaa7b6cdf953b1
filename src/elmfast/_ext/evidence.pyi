from elmfast._types import Array

ROW_PADDING: int

def differentiate_kernel(
    slope: Array, precision: Array, duals: Array, gammas: Array, weights: Array
) -> tuple[Array, Array]:
    """For some rows of K = Σ_r weights[r]·E_r, with E_r = exp(gammas[r]·z), overwrite z in `slope` with dK/dz.

    Returns precision∘dK/dz, and (rows, scales, 1 + targets) sums: E_r·precision, then E_r·duals[t].
    Rows are padded to a multiple of ROW_PADDING, with zeros in `precision` and `duals`.
    """
