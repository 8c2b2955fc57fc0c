"""The statistics of each policy on each condition, and what follows from them."""
