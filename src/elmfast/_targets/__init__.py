"""Several targets: which of them may share a fit, and one model from the fits of several groups."""
