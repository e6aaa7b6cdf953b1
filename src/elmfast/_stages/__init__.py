"""What a fitted model is made of: rows in, a block of columns out."""
