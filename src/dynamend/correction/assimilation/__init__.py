"""Using the observations of the period that is being corrected."""
