"""The policies of a suite: loaded, named and identified."""

from dataclasses import dataclass
from pathlib import Path

from rlgauge.core.identity import Identifier
from rlgauge.core.protocols import Agent
from rlgauge.core.references import reference
from rlgauge.executors.workspace import Parcel
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.loading import is_path, load_policy
from rlgauge.results.manifest import PolicyRecord
from rlgauge.runner.names import path_names
from rlgauge.suite.fields import Location
from rlgauge.suite.specs import PolicySpec, Suite


@dataclass(frozen=True)
class PolicyPlan:
    """A policy that is ready to run.

    Attributes:
        location: Where the suite names it.
        names: What it may be called, in order of preference.
        loaded: The policy.
        parcel: Its agent, for jobs to carry.
        record: What the run folder says about it.
    """

    location: Location
    names: list[str]
    loaded: LoadedPolicy
    parcel: Parcel[Agent]
    record: PolicyRecord


def plan_policy(
    spec: PolicySpec, name: str | None, location: Location, suite: Suite, identifier: Identifier
) -> PolicyPlan:
    """Loads a policy, with the suite's defaults. A pattern gives `name`."""
    defaults = {
        "actions": suite.actions,
        "wrappers": suite.policy_wrappers,
        "normalizer": suite.normalizer,
        "side_files": suite.side_files,
        "version": suite.version,
    }
    spec = spec.model_copy(update={k: v for k, v in defaults.items() if getattr(spec, k) is None})
    loaded = load_policy(spec, suite.trust)
    known = loaded.agent.batching == "invariant" and not loaded.foreign_adapter
    code = None if is_path(spec.source) else loaded.source
    wrappers = [str(reference(wrapper)) for wrapper in spec.wrappers or ()]
    record = PolicyRecord(
        hash=identifier(loaded.identity, spec.version, spec.name, (code, *wrappers)),
        identity=dict(loaded.identity),
        source=loaded.source,
        side_files=dict(loaded.files),
        wrappers=wrappers,
        actions=spec.actions or "greedy",
        reproducibility="reproducible" if known else "unverified",
        algorithm=spec.algorithm,
        run=spec.run,
        step=spec.step,
        warnings=list(loaded.warnings),
    )
    name = name or loaded.name
    names = [name, f"{name} ({spec.actions})"]
    names += path_names(Path(loaded.source)) if is_path(spec.source) else []
    return PolicyPlan(
        location, [spec.name] if spec.name else names, loaded, Parcel(loaded.agent), record
    )
