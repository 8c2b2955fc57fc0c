"""From what the user calls an environment to instances that an engine can step."""
