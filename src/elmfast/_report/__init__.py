"""What a fit tells its user: how good it is, what it decided, and which inputs matter."""
