"""The automatic choices."""
