"""The estimators of a value, and the losses."""
