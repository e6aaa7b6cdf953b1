"""The stacked autoencoder's training."""
