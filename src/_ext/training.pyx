"""The minibatch training loop."""
