"""Flow maps for fields: a local stencil, and models of the leading POD modes."""
