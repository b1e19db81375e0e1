"""The models that turn speech into speaker embeddings."""
