"""The one description of a network, its builder, and the distributions over actions."""
