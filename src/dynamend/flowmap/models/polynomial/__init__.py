"""Polynomials of the present state, perhaps plus a small network."""
