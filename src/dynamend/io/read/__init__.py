"""From sources to the cases, trajectories and starts that the verbs work on."""
