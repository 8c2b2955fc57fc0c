"""Validated settings: what to evaluate, on what, and how."""
