"""Low-rank updates of factors and statistics."""
