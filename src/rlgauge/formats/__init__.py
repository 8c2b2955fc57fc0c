"""Readers of users' files. None of them runs anything that a file names."""
