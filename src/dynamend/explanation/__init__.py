"""Short equations for what was learned: a flow map's rates, or the law that a corrected field obeys."""
