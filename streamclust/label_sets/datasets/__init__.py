"""Reading labelled examples from directories, manifests and label tracks."""
