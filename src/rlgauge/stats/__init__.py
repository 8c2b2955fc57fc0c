"""Pure NumPy mathematics. E is the number of episodes."""
