"""Bridges to other systems, as clients of the daemon and of `api`."""
