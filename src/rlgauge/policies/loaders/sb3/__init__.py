"""Stable-Baselines3 checkpoints, read without torch and without running their pickles."""
