"""From an estimate and its held-out errors to what is delivered: means, intervals, members and limits."""
