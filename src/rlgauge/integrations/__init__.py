"""Callbacks for trainers. Each imports its trainer, and so is imported by its own name."""
