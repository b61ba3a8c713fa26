"""Random processes: a drift, and noise whose size and shape depend on the state."""
