"""Options that hold whatever a suite says."""

from collections.abc import Mapping
from typing import Any

from rlgauge.suite.specs import Suite

#: For each option, the key under which a policy or a condition has its own.
_OF_POLICIES = {
    "actions": "actions",
    "policy_wrappers": "wrappers",
    "normalizer": "normalizer",
    "side_files": "side_files",
}
_OF_CONDITIONS = {key: key for key in ("env", "wrappers", "max_steps", "starts", "episodes")}
#: These are mappings, which are overridden key by key.
_MERGED = {"env_kwargs": "kwargs", "reset_options": "reset_options", "perturb": "perturb"}


def overridden(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> Suite:
    """Returns a suite in which some options also replace what single entries have set."""
    merged = {**settings, **overrides}
    if "seed" in overrides and "seeds" not in overrides:
        merged.pop("seeds", None)
    if "seeds" in overrides and "episodes" not in overrides:
        merged.pop("episodes", None)
    for key in _MERGED:
        if isinstance(settings.get(key), Mapping) and isinstance(overrides.get(key), Mapping):
            merged[key] = {**settings[key], **overrides[key]}
    suite = Suite(**merged)

    def cleared(entry: Any, keys: Mapping[str, str]) -> Any:
        return entry.model_copy(update={own: None for key, own in keys.items() if key in overrides})

    conditions = []
    for condition in suite.conditions:
        update = {}
        for key, own in _MERGED.items():
            if isinstance(given := overrides.get(key), Mapping):
                values = getattr(condition, own)
                forced = {
                    name: value
                    for name, value in dict(getattr(suite, key)).items()
                    if name in given
                }
                update[own] = (
                    values | forced
                    if isinstance(values, dict)
                    else values.model_copy(update=forced)
                )
        conditions.append(cleared(condition, _OF_CONDITIONS).model_copy(update=update))
    policies = [cleared(policy, _OF_POLICIES) for policy in suite.policies]
    return suite.model_copy(update={"policies": policies, "conditions": conditions})
