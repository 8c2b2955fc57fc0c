"""Episode rows, in memory and in a run folder."""
