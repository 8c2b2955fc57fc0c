"""From what the user calls a policy to something that acts on a batch."""
