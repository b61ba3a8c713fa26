"""Scoring an estimate against the truth."""
