"""Live sources: microphones, pipes and URLs."""
