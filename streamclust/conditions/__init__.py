"""Acoustic condition classification: the model, its decoder, and voice activity detection (VAD)."""
