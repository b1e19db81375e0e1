"""Reclustering: recent window embeddings in, speaker centroids out."""
