"""The subscribing side: connections, recovery of missed events and per-stream state."""
