"""Other models of the same rows, which take a share of the predictions where held-out rows favour them."""
