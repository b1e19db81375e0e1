"""Subcommands that process recordings."""
