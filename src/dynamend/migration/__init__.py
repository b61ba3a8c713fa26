"""Correctors of earlier releases: their migration, and the evaluators of methods that no fit uses."""
