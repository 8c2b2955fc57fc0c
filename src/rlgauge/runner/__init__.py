"""From a suite to results: planning, scheduling, resuming and retrying."""
