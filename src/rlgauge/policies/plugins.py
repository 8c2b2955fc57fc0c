"""Other people's loaders, and objects that implement the `Policy` protocol themselves."""

import functools
import os
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

import cloudpickle

from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity import content_hash, in_memory
from rlgauge.core.paths import user_path
from rlgauge.core.protocols import Batching, Policy, Spaces
from rlgauge.core.references import reference
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.fixed_rows import DEFAULT_WIDTH, FixedRows
from rlgauge.policies.held import Held
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.suite.specs import PolicySpec

GROUP = "rlgauge.policy_loaders"


@functools.cache
def installed_loaders() -> list[metadata.EntryPoint]:
    """Returns the entry points, by name."""
    return sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name)


def ask_loaders(source: Any, spec: PolicySpec, trust: bool) -> tuple[Held, dict[str, Any]] | None:
    """Returns what the first loader to know a source makes of it, and its identity."""
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    for entry in installed_loaders():
        settings = {"actions": spec.actions, "device": spec.device, "trust": trust}
        code = reference(f"{entry.module}:{entry.attr}")
        make = functools.partial(code, source, **settings)
        try:
            value = make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The installed loader {entry.name} raised {describe(error)}\nCheck the policy, or "
                "mend or uninstall the package of that loader."
            ) from error
        if value is not None:
            identity = {
                "loader": code.describe(),
                "source": _content(source),
                "actions": spec.actions,
            }
            return Held(value, None if _pickles(value) else make), identity
    return None


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _content(source: Any) -> Any:
    if not isinstance(source, str):
        return in_memory(source)
    if not os.path.exists(path := user_path(source)):
        return source
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return [content_hash(file.read_bytes()) for file in files]


def implements_policy(value: Any) -> bool:
    """Whether an object or a class has the methods of a `Policy`."""
    return all(callable(getattr(value, name, None)) for name in ("start", "act"))


def load_implementation(held: Held, spec: PolicySpec) -> LoadedPolicy:
    """Prepares an object that implements the protocol."""
    batching = getattr(held.value, "batching", "")
    if batching not in get_args(Batching) or not hasattr(held.value, "reads"):
        raise InputError(
            "A policy with `start` and `act` also needs `reads`, and `batching` as 'invariant', "
            "'sensitive' or 'opaque'."
        )
    width = {"opaque": 1, "sensitive": spec.batch_width or DEFAULT_WIDTH}.get(batching)
    return LoadedPolicy(
        _Implementation(held, width),
        {"kind": "policy"},
        reproducibility="unverified",
        width=width,
        uses=frozenset(["batch_width"] * (batching == "sensitive")),
    )


@dataclass(frozen=True, eq=False)
class _Implementation(BareAgent):
    held: Held
    width: int | None

    def build(self, spaces: Spaces) -> Policy:
        policy: Policy = self.held.value
        return FixedRows(policy, self.width or 1) if policy.batching == "sensitive" else policy
