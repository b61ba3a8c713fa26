"""Multiple shooting: fitting a stepper to free runs of short segments."""
