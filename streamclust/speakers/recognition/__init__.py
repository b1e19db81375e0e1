"""Enrollment and identification of stored voices."""
