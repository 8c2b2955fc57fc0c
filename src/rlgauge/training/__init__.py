"""Evaluation during training. Each snapshot takes the path of any other run."""
