"""Random Fourier features (Rahimi and Recht, 2007), on which linear models fit smooth functions."""

from typing import Any

import numpy as np

from rlgauge.offline.estimators.q_functions import Array

#: The length scales of the features, in deviations of the inputs along the diagonal.
_SCALES = (2.0, 1.0, 0.5)
#: Larger observations are images, which need a network.
MOST_INPUTS = 1024


def flat(*values: Any) -> Array:
    """Joins arrays, or dicts of them, into one vector a row."""
    parts = [
        p for value in values for p in (value.values() if isinstance(value, dict) else [value])
    ]
    return np.column_stack([part.reshape(len(part), -1) for part in parts]).astype(np.float64)


class FourierFeatures:
    """A constant, the standardized inputs, and cosines of random projections of those.

    Args:
        sample: Some inputs, of shape [N, size], to take the means and deviations from.
        count: The number of cosines.
        seed: Of the projections.
    """

    def __init__(self, sample: Array, count: int, seed: int) -> None:
        generator, size = np.random.default_rng([seed, 1]), sample.shape[1]
        self._mean, deviations = sample.mean(axis=0), sample.std(axis=0)
        self._scale = np.where(deviations > 1e-9, deviations, 1.0)
        lengths = np.resize(_SCALES, count) * np.sqrt(size)
        self._directions = (generator.standard_normal((size, count)) / lengths).astype(np.float32)
        self._phases = generator.uniform(0, 2 * np.pi, count).astype(np.float32)
        self.size = 1 + size + count

    def __call__(self, inputs: Array) -> Array:
        """Returns the features, of shape [N, size]."""
        scaled = np.clip((inputs - self._mean) / self._scale, -10, 10)
        waves = np.cos(scaled.astype(np.float32) @ self._directions + self._phases)
        return np.column_stack([np.ones(len(inputs)), scaled, waves])
