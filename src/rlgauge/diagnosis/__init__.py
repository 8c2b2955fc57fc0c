"""Says why a score may be wrong, from a few short experiments."""
