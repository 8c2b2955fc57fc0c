"""Results as tables of text, and as files for other programs."""
