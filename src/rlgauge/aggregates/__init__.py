"""Algorithms over training runs and tasks. A training run is the unit, never an episode."""
