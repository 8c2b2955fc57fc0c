"""Short trials of what an engine assumes about an environment. A run and `check` share them."""
