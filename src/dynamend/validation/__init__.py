"""Metrics, splits, blending and interval calibration."""
