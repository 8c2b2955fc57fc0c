"""Step 2: joins a plan to the rows that a folder holds, and saves the new ones."""
