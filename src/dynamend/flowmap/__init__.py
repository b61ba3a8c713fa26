"""Learning time-steppers from trajectories."""
