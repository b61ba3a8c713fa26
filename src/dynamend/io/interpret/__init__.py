"""What the values in an object mean: roles, times, positions and quality."""
