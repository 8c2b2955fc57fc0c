"""What runs a policy in an episode, whatever it was loaded from."""
