"""Subcommands that manage stored voices, history and downloaded models."""
