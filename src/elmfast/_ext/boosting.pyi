from elmfast._types import Array, Indices

DEPTH: int
BINS: int
GROUP: int

def bins_of(values: Array, cuts: Array) -> Array:
    """How many of the ascending cuts, which are fewer than BINS, lie below each value."""

def grow(
    bins: Array,
    n_bins: Indices,
    targets: Array,
    weights: Array,
    start: Array,
    candidates: Indices,
    chosen: Array,
    rate: float,
    ridge: float,
    of_classes: bool,
) -> tuple[Indices, Indices, Array]:
    """The trees' columns and cuts, both (trees, DEPTH), and their (trees, leaves, outputs) values, on one thread.

    `bins` is (columns, rows), and `targets` is (outputs, rows). A number's question is whether its bin is beyond the
    cut. A category has a negative `n_bins`, and its question is whether its bin is the cut. Each level picks among its
    `candidates`, which are (trees, DEPTH, a multiple of GROUP), for the sum of the tree's `chosen` outputs. The scores
    begin at `start`.
    """

class Forest:
    """See `Trees`."""

    def __init__(self, columns: Indices, bounds: Array, leaves: Array) -> None: ...
    def __call__(self, X: Array) -> Array: ...
