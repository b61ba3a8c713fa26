"""Plots and the HTML pages."""
