"""One thin file per algorithm, over the shared fit and predict paths."""
