"""Giving the lines of a transcript their speakers."""
