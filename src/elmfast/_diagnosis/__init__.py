"""What the rows are like, before any model is chosen."""
