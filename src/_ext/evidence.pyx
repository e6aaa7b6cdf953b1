"""Gradients of the marginal likelihood."""
