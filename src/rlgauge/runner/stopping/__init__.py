"""Step 4: decides after each round whether to go on, and scores a winner on fresh seeds."""
