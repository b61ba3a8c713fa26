"""Results, in the layout of the input and in the format that a name shows."""
