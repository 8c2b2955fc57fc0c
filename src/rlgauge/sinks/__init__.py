"""Receivers of a run's events."""
