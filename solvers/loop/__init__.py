"""A controller on a plant: the one rollout, and what shows that a run is safe for ever."""
