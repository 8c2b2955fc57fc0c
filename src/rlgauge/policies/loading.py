"""Finds the right loader for whatever the user calls a policy."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from rlgauge.core.errors import InputError, suggest
from rlgauge.core.paths import user_path
from rlgauge.core.protocols import Agent, Batching, Env, Policy, Spaces
from rlgauge.core.references import Reference, is_reference, reference
from rlgauge.policies.callables import CallableAgent
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.random import RandomAgent
from rlgauge.policies.sb3.loader import load_checkpoint
from rlgauge.suite.specs import PolicySpec


def load_policy(spec: PolicySpec, trust: bool) -> LoadedPolicy:
    """Loads a policy whose spec already holds the run's defaults."""
    source = spec.source
    if isinstance(source, str) and source == "random":
        loaded = LoadedPolicy(RandomAgent(), "random", "random", {"kind": "random"})
    elif is_path(source):
        loaded = load_checkpoint(_checkpoint_path(os.fspath(source)), spec, trust)
    else:
        code = reference(source)
        agent = CallableAgent(code)
        agent.build(Spaces(None, None))  # Better refused now than in a worker.
        name = "policy" if code.name == "lambda" else code.name
        identity = {"kind": "callable", "code": code.describe()}
        loaded = LoadedPolicy(agent, name, str(code), identity)

    wrappers = tuple(map(reference, spec.wrappers or ()))
    if not wrappers:
        return loaded
    return replace(
        loaded,
        agent=_Wrapped(loaded.agent, wrappers),
        identity={**loaded.identity, "wrappers": [wrapper.describe() for wrapper in wrappers]},
        foreign_adapter=loaded.foreign_adapter or not all(wrapper.is_ours for wrapper in wrappers),
    )


def is_path(source: object) -> bool:
    """Whether a policy's source is to be looked for on disk."""
    if isinstance(source, str):
        return source != "random" and (os.path.exists(source) or not is_reference(source))
    return isinstance(source, os.PathLike)


def _checkpoint_path(text: str) -> Path:
    path = user_path(text)
    # SB3's `load` takes a path without its suffix, so people write it that way.
    if os.path.isfile(zipped := f"{path}.zip") and not os.path.isfile(path):
        return Path(zipped)
    if not os.path.exists(path):
        beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []  # noqa: PTH208
        raise InputError(
            f"There is no file {text}.{suggest(path.name, ['random', *beside])} A policy is a "
            "checkpoint's path, 'random', module:object or file.py:object."
        )
    if path.suffix == ".py":
        raise InputError(f"{path} is code, so name the policy in it too, as in {path}:policy.")
    if not path.is_dir():
        return path
    found = sorted(path.glob("*.zip"))
    # In a Zoo folder, the final model is the one that is named like its side files' folder.
    final = [file for file in found if file.with_suffix("").is_dir()] or found
    if len(final) != 1:
        raise InputError(
            f"The folder {path} holds {len(final)} checkpoints (.zip). Name the file to evaluate."
        )
    return final[0]


@dataclass(frozen=True)
class _Wrapped:
    """An agent whose adapter starts with wrappers that the user gave it."""

    agent: Agent
    wrappers: tuple[Reference, ...]

    @property
    def batching(self) -> Batching:
        return self.agent.batching

    def adapt(self, env: Env) -> Env:
        for wrapper in self.wrappers:
            env = wrapper(env)
            if not hasattr(env, "step"):
                raise InputError(f"The wrapper {wrapper} must return the wrapped environment.")
        return self.agent.adapt(env)

    def check(self, spaces: Spaces) -> list[str]:
        return self.agent.check(spaces)

    def build(self, spaces: Spaces) -> Policy:
        return self.agent.build(spaces)
