"""The pretrained models' files and their download. In a wheel, `data/` holds the bundled models."""
