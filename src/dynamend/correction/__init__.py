"""Correcting a simulation from observations."""
