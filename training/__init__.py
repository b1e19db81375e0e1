"""The recipes of the bundled models, with their corpus loading and augmentation. Not part of the wheel."""
