"""Places where jobs run. Nothing here knows about reinforcement learning."""
