"""From whatever the user calls a policy to a loaded one."""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path

from rlgauge.core.errors import InputError
from rlgauge.core.paths import user_path
from rlgauge.core.references import is_reference, reference
from rlgauge.policies import hub
from rlgauge.policies.agents import Adapted
from rlgauge.policies.choosing import masking
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.objects import load_code, load_object
from rlgauge.policies.paths import load_path
from rlgauge.policies.plugins import ask_loaders
from rlgauge.policies.random import RandomAgent
from rlgauge.policies.rllib.layout import tune_checkpoints
from rlgauge.policies.sb3.assembly import normalizing
from rlgauge.policies.sb3.normalizer import load_normalizers
from rlgauge.suite.expansion import expand_policy, is_pattern
from rlgauge.suite.specs import PolicySpec


def find_policies(spec: PolicySpec) -> list[tuple[PolicySpec, str | None]]:
    """Returns the policies that a source stands for, with names for those of a set."""
    name = None
    if hub.is_hub_address(spec.source):
        folder, within = hub.download(spec.source)
        root = Path(glob.escape(str(folder))) if is_pattern(folder / within) else folder
        name = Path(within).stem or spec.source.split("/")[3].partition("@")[0]
        spec = spec.model_copy(update={"source": root / within})
    if not (is_path(spec.source) and os.path.isdir(folder := user_path(spec.source))):
        return [(found, own or name) for found, own in expand_policy(spec)]
    policies: list[tuple[PolicySpec, str | None]] = []
    for path, labels in tune_checkpoints(folder):
        within = path.relative_to(folder).as_posix()
        update = {key: value for key, value in labels.items() if getattr(spec, key) is None}
        update |= {"source": path, "name": spec.name and f"{spec.name}/{within}"}
        policies.append((spec.model_copy(update=update), _short(within)))
    return policies or [(spec, name)]


def _short(within: str) -> str:
    """Tune ends a trial's name in its settings and the time, which its id makes needless."""
    return re.sub(r"(_[0-9a-f]{5}_\d{5})_.*/", r"\1/", within)


def load_policy(spec: PolicySpec, trust: bool) -> LoadedPolicy:
    """Loads a policy whose spec already holds the run's defaults."""
    loaded = _load(spec, trust)
    identity = dict(loaded.identity)
    agent = loaded.agent
    if spec.normalizer and "normalizer" in loaded.uses and "normalizer_sha256" not in identity:
        normalizers, identity["normalizer_sha256"] = load_normalizers(spec.normalizer)
        agent = Adapted(agent, (normalizing(normalizers).wrap,))
        loaded = replace(loaded, normalizers=tuple(normalizers.values()))
    if wrappers := tuple(map(reference, spec.wrappers or ())):
        agent = Adapted(agent, wrappers)
        identity["wrappers"] = [wrapper.describe() for wrapper in wrappers]
    # Both change the last bits.
    if "batch_width" in loaded.uses:
        identity["batch_width"] = loaded.width
    if loaded.device != "cpu":
        identity["device"] = loaded.device.partition(":")[0]
    foreign = loaded.foreign_adapter or not all(wrapper.is_ours for wrapper in wrappers)
    return replace(loaded, agent=agent, identity=identity, foreign_adapter=foreign)


def _load(spec: PolicySpec, trust: bool) -> LoadedPolicy:
    source = spec.source
    if isinstance(source, str) and source == "random":
        obeys = masking(spec.masks, "obeyed")
        return LoadedPolicy(
            RandomAgent(obeys), {"kind": "random", "masks": obeys}, "random", "random"
        )
    is_code = isinstance(source, str) and not is_path(source)
    if not is_code and (found := ask_loaders(source, spec, trust)):
        label = os.fspath(source) if is_path(source) else type(source).__name__
        loaded = load_object(found[0], label, spec)
        identity = {**loaded.identity, **found[1]}
        return replace(loaded, identity=identity, name=Path(label).stem, source=label)
    if isinstance(source, str) and "://" in source:
        raise InputError(
            f"No installed loader knows {source}. Download the file and give its path, or an "
            "hf://org/repo address."
        )
    if is_path(source):
        return load_path(os.fspath(source), spec, trust)
    return load_code(reference(source), spec)


def is_path(source: object) -> bool:
    """Whether a policy's source is to be looked for on disk."""
    if isinstance(source, str):
        return source != "random" and (os.path.exists(source) or not is_reference(source))
    return isinstance(source, os.PathLike)
