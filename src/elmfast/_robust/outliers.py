"""How far off a streamed row is dropped."""

REJECTION = 3.7  # in bandwidths: the weight there is 1e-3
