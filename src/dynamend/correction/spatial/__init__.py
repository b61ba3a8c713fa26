"""How what is known at the sensors reaches other places."""
