"""A policy's value from logged data. N counts steps, E episodes, T times and B resamples."""
