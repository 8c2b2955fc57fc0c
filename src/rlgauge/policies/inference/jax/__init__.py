"""Policies that JAX compiles."""
