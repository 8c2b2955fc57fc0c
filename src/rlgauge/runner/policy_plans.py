"""The policies of a suite: loaded, named and identified."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

from rlgauge.core.identity import Identifier
from rlgauge.core.parcel import Parcel
from rlgauge.core.protocols import Agent
from rlgauge.core.records import RunWarning
from rlgauge.core.references import reference
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.loading import load_policy
from rlgauge.results.manifest import PolicyRecord
from rlgauge.runner.names import path_names
from rlgauge.runner.recipes import policy_recipe
from rlgauge.suite.fields import Location
from rlgauge.suite.options import SharedOptions
from rlgauge.suite.specs import PolicySpec

_FOR_SOME_POLICIES = ("normalizer", "side_files", "frame_stack", "outputs", "device", "batch_width")
_INHERITED = (
    *("actions", "normalizer", "side_files", "frame_stack", "masks", "outputs"),
    *("device", "batch_width", "version"),
)


@dataclass(frozen=True)
class PolicyPlan:
    """A policy that is ready to run.

    Attributes:
        location: Where the suite names it.
        names: What it may be called, in order of preference.
        own_names: The same, if the user had not named it.
        loaded: The policy.
        parcel: Its agent, for jobs to carry.
        record: What the run folder says about it.
        doubts: What its agent has said about each pair of spaces, since asking may be costly.
    """

    location: Location
    names: list[str]
    own_names: list[str]
    loaded: LoadedPolicy
    parcel: Parcel[Agent]
    record: PolicyRecord
    doubts: dict[Hashable, list[RunWarning]] = field(default_factory=dict)


def plan_policy(
    spec: PolicySpec,
    name: str | None,
    location: Location,
    suite: SharedOptions,
    identifier: Identifier,
) -> PolicyPlan:
    """Loads a policy, with the suite's defaults. A pattern gives `name`."""
    defaults = {key: getattr(suite, key) for key in _INHERITED} | {
        "wrappers": suite.policy_wrappers
    }
    spec = spec.model_copy(update={k: v for k, v in defaults.items() if getattr(spec, k) is None})
    loaded = load_policy(spec, suite.trust)
    known = loaded.reproducibility
    if known == "reproducible" and (loaded.foreign_adapter or loaded.device != "cpu"):
        known = "unverified"
    code = None if loaded.path else loaded.source
    wrappers = [str(reference(wrapper)) for wrapper in spec.wrappers or ()]
    record = PolicyRecord(
        hash=identifier(loaded.identity, spec.version, spec.name, (code, *wrappers)),
        identity=dict(loaded.identity),
        source=loaded.source,
        recipe=policy_recipe(spec, loaded),
        side_files=dict(loaded.files),
        wrappers=wrappers,
        actions=spec.actions or "greedy",
        device=loaded.device,
        batch_width=loaded.width if "batch_width" in loaded.uses else None,
        reproducibility=known,
        algorithm=spec.algorithm,
        run=spec.run,
        step=spec.step,
        warnings=list(loaded.warnings),
    )
    name = name or loaded.name
    names = [name, f"{name} ({spec.actions})"]
    names += path_names(loaded.path) if loaded.path else []
    return PolicyPlan(
        location, [spec.name] if spec.name else names, names, loaded, Parcel(loaded.agent), record
    )


def unused_options(
    suite: SharedOptions, policies: Collection[PolicyPlan], is_compiled: bool = False
) -> Iterator[RunWarning]:
    """Names the options that were set for no policy. A JAX environment has a width of its own."""
    for option in _FOR_SOME_POLICIES:
        is_set = getattr(suite, option) not in (None, False, "auto", "cpu")
        is_used = any(option in policy.loaded.uses for policy in policies)
        if is_set and not (is_used or (option == "batch_width" and is_compiled)):
            yield RunWarning(
                "option-unused",
                f"`{option}` applies to none of these kinds of policy, so it had no effect. A "
                "function must see to that itself, or get a wrapper (`policy_wrappers`).",
            )
