"""What is measured in an episode besides its return."""
