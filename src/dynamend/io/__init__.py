"""Files and xarray or pandas objects, to and from the core types."""
