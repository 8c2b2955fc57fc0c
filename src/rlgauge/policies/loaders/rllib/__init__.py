"""RLlib's modules with their connectors, run without an Algorithm and without starting Ray."""
