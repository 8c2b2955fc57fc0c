"""The rows of a run: how they are stored, summarized and shown."""
