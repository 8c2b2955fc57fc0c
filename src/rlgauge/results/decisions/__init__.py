"""What follows from finished episodes: comparisons, rankings, the best policy, and gates."""
