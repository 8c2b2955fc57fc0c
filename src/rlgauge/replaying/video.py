"""Frames as MP4 or GIF, one at a time, and what it takes to draw them without a display."""

import ctypes.util
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.text import one_line
from rlgauge.replaying.recorder import ReplayRecorder

SOFTWARE_RENDERING = (
    "Without a display, MuJoCo draws with OSMesa: install it as with `apt install libosmesa6`, or "
    "set MUJOCO_GL=egl on a machine with a GPU."
)
#: Browsers slow down a GIF that is faster than this.
_GIF_RATE = 50
_CAPTION = 28


@contextmanager
def without_a_display() -> Iterator[None]:
    """Has pygame and MuJoCo draw off screen for the block, unless the user has chosen otherwise."""
    wanted = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    wanted["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
    is_headless = sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if is_headless and "MUJOCO_GL" not in os.environ and ctypes.util.find_library("OSMesa"):
        wanted |= {"MUJOCO_GL": "osmesa", "PYOPENGL_PLATFORM": "osmesa"}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def write_video(witnesses: Mapping[str, ReplayRecorder], file: BinaryIO, kind: str) -> None:
    """Writes one episode as it was drawn, or several side by side under their names and returns."""
    import av
    from PIL import Image

    rate = Fraction(next(iter(witnesses.values())).rate).limit_denominator(1000)
    frames = _joined(witnesses)
    first = next(frames)
    height, width = (size + size % 2 * (kind == "mp4") for size in first.shape[:2])  # For H.264.
    with av.open(file, "w", format=kind) as container:
        stream: Any
        if kind == "mp4":
            stream = container.add_stream("libx264", rate, {"crf": "23", "preset": "veryfast"})
        else:
            stream = container.add_stream("gif", min(rate, Fraction(_GIF_RATE)))
        stream.width, stream.height = width, height
        stream.pix_fmt = "yuv420p" if kind == "mp4" else "pal8"
        for drawn in itertools.chain([first], frames):
            fitted = _fitted(drawn, height, width)
            if kind == "mp4":
                frame = av.VideoFrame.from_ndarray(fitted, "rgb24")
            else:
                image = Image.fromarray(fitted).quantize(255, Image.Quantize.MAXCOVERAGE)
                colours = np.reshape(image.getpalette() or [], (-1, 3))
                palette = np.full((256, 4), 255, np.uint8)
                palette[: len(colours), 1:] = colours
                frame = av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")  # type: ignore[arg-type]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _fitted(frame: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    frame = frame[:height, :width]
    return np.pad(
        frame, [(0, height - frame.shape[0]), (0, width - frame.shape[1]), (0, 0)], "edge"
    )


def _joined(witnesses: Mapping[str, ReplayRecorder]) -> Iterator[NDArray[np.uint8]]:
    """An episode that has ended stays on its last frame."""
    shown: dict[str, NDArray[np.uint8]] = {}
    for moments in itertools.zip_longest(*(recorder.frames() for recorder in witnesses.values())):
        for name, moment in zip(witnesses, moments, strict=True):
            if moment:
                shown[name] = _captioned(name, *moment) if len(witnesses) > 1 else moment[0]
        height = max(len(frame) for frame in shown.values())
        yield np.hstack([_fitted(frame, height, frame.shape[1]) for frame in shown.values()])


def _captioned(name: str, frame: NDArray[np.uint8], total: float) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw

    image = Image.fromarray(np.pad(frame, [(_CAPTION, 0), (1, 1), (0, 0)]))
    ImageDraw.Draw(image).text((8, 4), f"{one_line(name)}   {total:,.1f}", "white", font_size=16)
    return np.asarray(image)
