"""The soft sensor: from sensors and lab values, each with its own times, to a live estimate. Start at `fit.py`."""
