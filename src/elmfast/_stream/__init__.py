"""A ridge solution that follows arriving rows."""
