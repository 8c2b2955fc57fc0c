"""hf://org/repo, with an optional @revision and a path within the repository."""

import re
from pathlib import Path
from urllib.parse import unquote

from rlgauge.core.errors import InputError, describe, require
from rlgauge.core.text import shorten

#: The revisions of a pull request and of a conversion have slashes of their own.
_ADDRESS = re.compile(
    r"hf://([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|refs/convert/[\w-]+|[^/]+))?(?:/(.*))?"
)
#: What model cards bring that no policy needs.
_UNWANTED = [
    *("*.mp4", "*.gif", "*.png", "*.md", "*tfevents*"),
    *(".gitattributes", "results.json", "train_eval_metrics.zip"),
]
#: What a checkpoint may need beside it.
_SIDE_FILES = ["*.yml", "*.yaml", "*.json", "*normal*", "*obs_*", "*scaler.*", "*.options.*"]


def is_hub_address(source: object) -> bool:
    """Whether a source is on the Hugging Face Hub."""
    return isinstance(source, str) and source.startswith("hf://")


def download(address: str) -> tuple[Path, str]:
    """Returns the local copy of a repository, and the path within it that was asked for.

    It takes only that path and any side files. Without a connection the cache serves, unless it is
    known to lack one of those.
    """
    match = _ADDRESS.fullmatch(address)
    if not match or ".." in (match[3] or "").split("/"):
        raise InputError(f"Cannot read {address}. Write hf://org/repo, or hf://org/repo@tag/file.")
    require("huggingface_hub", "huggingface-hub", "An hf:// address")
    from huggingface_hub import snapshot_download

    repository, revision, within = match[1], match[2] and unquote(match[2]), match[3] or ""
    pattern = re.sub(r"\{\w+\}|\*\*/", "*", within := within.strip("/"))
    wanted = [pattern, f"{pattern}/*", f"{pattern}.zip", *_SIDE_FILES] if within else None
    try:
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=wanted, ignore_patterns=_UNWANTED
        )
    except Exception as error:
        raise InputError(
            f"Cannot get {address}: {shorten(describe(error), 400)}\nCheck the name and the "
            "connection. A private repository needs `hf auth login`."
        ) from None
    return Path(folder), within
