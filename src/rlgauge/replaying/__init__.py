"""Runs a stored episode again, alone, and checks it against its row."""
