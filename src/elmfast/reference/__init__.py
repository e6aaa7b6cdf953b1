"""Every algorithm as short, plain NumPy functions with explicit parameters. Nothing is tuned."""
