"""Step 1: from a suite to a plan. Every fault is found here, before any episode runs."""
