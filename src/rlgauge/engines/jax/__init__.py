"""The engine whose whole loop is compiled, for JAX environments."""
