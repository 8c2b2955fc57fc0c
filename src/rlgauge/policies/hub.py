"""hf://org/repo, with an optional @revision and a path within the repository."""

import re
from pathlib import Path

from rlgauge.core.errors import InputError, describe, require
from rlgauge.core.text import shorten

_ADDRESS = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")
#: What model cards bring that no policy needs.
_UNWANTED = ["*.mp4", "*.gif", "*.png", "*tfevents*", "train_eval_metrics.zip"]


def is_hub_address(source: object) -> bool:
    """Whether a source is on the Hugging Face Hub."""
    return isinstance(source, str) and source.startswith("hf://")


def download(address: str) -> tuple[Path, str]:
    """Returns the local copy of a repository, and the path within it that was asked for."""
    match = _ADDRESS.fullmatch(address)
    if not match or ".." in (match[3] or "").split("/"):
        raise InputError(f"Cannot read {address}. Write hf://org/repo, or hf://org/repo@tag/file.")
    require("huggingface_hub", "huggingface-hub", "An hf:// address")
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(match[1], revision=match[2], ignore_patterns=_UNWANTED)
    except Exception as error:
        raise InputError(
            f"Cannot get {address}: {shorten(describe(error), 400)}\nCheck the name and the "
            "connection. A private repository needs `hf auth login`."
        ) from None
    return Path(folder), (match[3] or "").strip("/")
