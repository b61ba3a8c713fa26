"""Sites, fields, observations and how they match."""
