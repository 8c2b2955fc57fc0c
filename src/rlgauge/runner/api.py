"""The functions that start a run."""

import inspect
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.results.results import Results
from rlgauge.runner.session import run_suite
from rlgauge.suite.options import Options
from rlgauge.suite.specs import Suite


def evaluate(policy: Any, env: Any = None, **options: Any) -> Results:
    """Runs a policy, or several, on an environment.

    Args:
        policy: A checkpoint's path, "random", "module:object", "file.py:object", a callable from
            one observation to one action, or a `PolicySpec`. Or a list of these, or a mapping from
            their names.
        env: An id, "module:object", "file.py:object", a factory or an instance. It may be left
            out for a checkpoint in an RL Zoo folder.
        **options: `episodes`, `seed`, `actions`, `workers`, `out` and the others that
            docs/options.md lists.

    Returns:
        Every episode, with the summary and the warnings.

    Raises:
        InputError: Something that was given cannot be used. No episode has run.
        EpisodeError: An episode failed, unless `on_error` is "record".
        StoreError: The run folder could not be written.
    """
    if taken := {"policies", "conditions"} & options.keys():
        raise InputError(f"`evaluate` has no `{taken.pop()}`. Give them as `policy` and `env`.")
    return run_suite(Suite(policies=policy, conditions=env, **{"on_error": "raise", **options}))


def _with_options(signature: inspect.Signature) -> inspect.Signature:
    """Spells `**options` out, for `help` and for completion in notebooks."""
    *named, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in Options.model_fields.items()
    ]
    return signature.replace(parameters=named + keywords)


evaluate.__signature__ = _with_options(inspect.signature(evaluate))  # type: ignore[attr-defined]
