"""User-trained sound classifiers: the model, streaming inference and training."""
