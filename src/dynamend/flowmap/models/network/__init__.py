"""Networks that take a whole step."""
