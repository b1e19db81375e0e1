"""Audio decoding and capture, with conversion to 16 kHz mono."""
