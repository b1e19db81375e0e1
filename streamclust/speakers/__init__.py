"""Speaker diarization: embedding, online assignment, reclustering, identification and enrollment."""
