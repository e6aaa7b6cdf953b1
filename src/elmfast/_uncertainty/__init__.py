"""How sure a prediction is: intervals, the known domain and class probabilities."""
