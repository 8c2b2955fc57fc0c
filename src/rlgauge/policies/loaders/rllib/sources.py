"""RLlib's checkpoints, Tune's experiments, and a live Algorithm, EnvRunner or RLModule."""

import os
import re
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError, require
from rlgauge.core.identity.code_references import descends_from
from rlgauge.policies.loaders.rllib import layout
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Takes a checkpoint's folder, a live object, or the copy of one that a tracker has kept."""
    if source.path:
        return os.path.isdir(source.path) and layout.is_checkpoint(source.path)
    is_live = descends_from(source.value, "ray", "Algorithm", "EnvRunner", "RLModule")
    return is_live or descends_from(source.value, "rlgauge", "Snapshot")


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Runs a checkpoint's pickles, or copies the object."""
    if folder := source.path:
        layout.require_new_stack(folder)
        if not source.trust:
            raise InputError(
                f"{folder} is an RLlib checkpoint, which is made of pickles, and loading those "
                "runs code from them. If you trust it, set `trust`."
            )
        for module in ("ray", "tree", "torch"):
            require(module, "'rlgauge[rllib]'", "An RLlib checkpoint")
    from rlgauge.policies.loaders.rllib.agent import load_rllib

    return load_rllib(folder or source.value, options)


def find(folder: Path) -> list[tuple[Path, str, dict[str, Any]]]:
    """Returns the checkpoints of a Tune experiment or trial."""
    found = layout.tune_checkpoints(folder)
    return [(path, _short(path.relative_to(folder).as_posix()), labels) for path, labels in found]


def _short(within: str) -> str:
    """Tune ends a trial's name in its settings and the time, which its id makes needless."""
    return re.sub(r"(_[0-9a-f]{5}_\d{5})_.*/", r"\1/", within)
