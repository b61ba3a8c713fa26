"""Holding data out, and weighing estimates by how they did on it."""
