"""State-space models whose states are not measured: their form, filter, fit and the search among them."""
