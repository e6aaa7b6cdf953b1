from elmfast._types import Array, Indices

def leading_direction(rows: Array) -> Array:
    """Roughly the first principal axis of at most 512 rows, by a few steps of the power method."""

def split_rows(
    X: Array, stretch: Array, is_code: Array, n_leaves: int, n_members: int, blended: float, tie: float
) -> tuple[Array, Array, Indices]:
    """The fields of a `Tree`. At each split the share `blended` of the rows goes both ways."""
