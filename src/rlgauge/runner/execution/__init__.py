"""Step 3: cuts the missing episodes into jobs, and has an executor run them."""
