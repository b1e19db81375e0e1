"""Events over ZeroMQ."""

# How long a subscriber waits for a daemon that is starting or restarting.
DAEMON_WAIT_SECONDS = 8.0
