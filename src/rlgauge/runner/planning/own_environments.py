"""Which policies meet which conditions, where each policy has an environment of its own."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rlgauge.core.errors import InputError
from rlgauge.core.identity.code_references import spell_arguments
from rlgauge.environments.ids import find_spec
from rlgauge.policies.protocol import LoadedPolicy, TrainingEnv


class OwnEnv(NamedTuple):
    """The environment that some policies name, and the step limit that they were trained under."""

    env: TrainingEnv
    max_steps: int | None

    @property
    def key(self) -> tuple[str, str, int | None]:
        """Equal for policies that name the same one, by whichever of its ids."""
        return current_id(self.env.id), spell_arguments(self.env.kwargs), self.max_steps


def own_env(policy: LoadedPolicy) -> OwnEnv | None:
    """Returns the one that a policy names."""
    return OwnEnv(policy.env, policy.max_steps) if policy.env else None


def distinct_envs(policies: Sequence[LoadedPolicy]) -> list[OwnEnv]:
    """Returns each that any policy names, for a condition that names none."""
    found = {own.key: own for own in filter(None, map(own_env, reversed(policies)))}
    if not found:
        raise InputError(
            "Name the environment (`env`), such as CartPole-v1. It can be left out only for a "
            "checkpoint with the RL Zoo's args.yml beside it, for one of RLlib's, or for a pattern "
            "with {env}."
        )
    keys = dict.fromkeys(own.key for own in filter(None, map(own_env, policies)))
    return [found[key] for key in keys]


def labelled_env(label: str) -> TrainingEnv:
    """Returns the environment that a folder is named after. A slash in its id may be a hyphen."""
    if ":" in label:  # That would import a module.
        return TrainingEnv(label.replace(":", " "))
    slashed = [f"{label[:at]}/{label[at + 1 :]}" for at, mark in enumerate(label) if mark in "-_"]
    for env_id in (label, *slashed):
        with suppress(InputError):
            find_spec(env_id)
            return TrainingEnv(env_id)
    return TrainingEnv(label)


def is_labelled_for(label: str, names: Sequence[str]) -> bool:
    """Whether a policy's label `env` is one of the names of a condition."""
    return label in names or current_id(labelled_env(label).id) in names


def current_id(env_id: str) -> str:
    """Returns an id, or that of its successor."""
    with suppress(InputError):
        return find_spec(env_id)[0].id
    return env_id
