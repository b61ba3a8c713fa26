"""Maps of a window of past rows, whose lags stand in for what is not measured."""
