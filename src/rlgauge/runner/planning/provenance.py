"""The packages and the kind of machine on which rows are bit-identical."""

import functools
import platform
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from rlgauge.core.version import __version__

_ALWAYS = ("gymnasium", "numpy", "onnxruntime")
_IF_IMPORTED = (
    "ale_py",
    "Box2D",
    "cv2",
    "dm_control",
    "gym",
    "jax",
    "mujoco",
    "pybullet",
    "ray",
    "torch",
)


def package_versions(modules: Iterable[str]) -> dict[str, str]:
    """Returns the versions of the usual packages, and of those that some modules belong to."""
    roots = {module.partition(".")[0] for module in modules} - {"rlgauge", "__main__"}
    names = {*_ALWAYS, *(name for name in _IF_IMPORTED if name in sys.modules), *roots}
    versions = {"python": platform.python_version(), "rlgauge": __version__}
    for name in sorted(names, key=str.lower):
        if version := _version(name):
            versions[name] = version
    return versions


@functools.cache
def _version(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError, ValueError):
        return metadata.version(name)
    version = getattr(sys.modules.get(name), "__version__", None)
    return version if isinstance(version, str) else None


@functools.cache
def machine() -> str:
    """Returns the system and the processor, whose vector instructions decide the last bits."""
    processor = ""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as lines:
        named = (line.partition(":")[2] for line in lines if line.startswith("model name"))
        processor = next(named, "").strip()
    if sys.platform == "darwin":
        with suppress(OSError, subprocess.SubprocessError):
            words = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            processor = subprocess.check_output(words, text=True).strip()
    return f"{platform.system()} {platform.machine()} {processor or platform.processor()}".strip()
