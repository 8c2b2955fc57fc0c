"""Takes a policy through the shards of a log, on an executor."""
