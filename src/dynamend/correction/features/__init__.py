"""What a correction reads: summaries of the fields, their modes, and local predictors."""
