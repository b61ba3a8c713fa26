"""From bytes to xarray or pandas objects."""
