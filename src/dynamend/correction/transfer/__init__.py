"""A correction that belongs to no set of sites, and so holds in other runs, on other meshes and at new stations."""
