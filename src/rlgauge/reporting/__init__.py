"""A run as charts and as one page. Only summaries go into them, so neither grows with it."""
