"""Whether an estimate is to be believed, and the ranking that follows."""
