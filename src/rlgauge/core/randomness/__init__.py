"""Episode seeds, random streams, and the global generators."""
