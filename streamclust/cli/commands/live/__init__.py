"""Subcommands that run, control or subscribe to a daemon."""
