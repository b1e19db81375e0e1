"""Live display of events: a full-screen view on a terminal, and plain lines in a pipe."""
