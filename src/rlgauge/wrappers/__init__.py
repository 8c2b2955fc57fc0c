"""Wrappers that policies are commonly trained behind.

A checkpoint's side files bring them by themselves. To add one yourself, name it among the
policy's wrappers, as in "rlgauge.wrappers:PadObservation(size=111)".
"""

from rlgauge.wrappers.atari import Atari
from rlgauge.wrappers.common import FrameSkip, FrameStack, History, PadObservation, TimeFeature

__all__ = ["Atari", "FrameSkip", "FrameStack", "History", "PadObservation", "TimeFeature"]
