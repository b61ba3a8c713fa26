"""Estimating states from noisy or sparse records, with any step as the model."""
