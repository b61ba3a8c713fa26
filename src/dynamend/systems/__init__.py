"""Solvers that know nothing of learning."""
