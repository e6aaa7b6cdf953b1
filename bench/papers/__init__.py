"""The three papers' experiments, as far as public data allows. Each module has a `main()` that prints its tables."""
