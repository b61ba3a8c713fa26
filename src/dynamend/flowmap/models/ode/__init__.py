"""Vector fields, and their integrators."""
