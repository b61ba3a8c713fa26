"""Estimating the named parameters of the user's equation, with standard errors."""
