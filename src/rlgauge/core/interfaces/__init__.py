"""The protocols between the layers."""
