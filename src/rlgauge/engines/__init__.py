"""The rollout loops. B is the number of live lanes."""
