"""A family turns an estimator's parameters into a solver, and settles those that are left to the data."""
