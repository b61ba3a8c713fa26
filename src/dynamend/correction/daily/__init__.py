"""Running every day: state between calls, updates, forecast archives and backtests."""
