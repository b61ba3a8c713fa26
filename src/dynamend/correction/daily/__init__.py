"""What is carried from day to day: the state between calls, and the statistics that updates add to."""
