"""The publishing side: sockets, the backlog and replies to recovery requests."""
