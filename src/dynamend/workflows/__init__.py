"""Whole jobs built from the public API."""
