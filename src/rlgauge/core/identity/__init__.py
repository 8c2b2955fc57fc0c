"""Whether two policies or conditions are the same, and how to make one again."""
