"""`rlgauge run`."""

import os
import re
import sys
from typing import Annotated, Any

from cyclopts import Parameter

from rlgauge.cli import console
from rlgauge.cli.flags import GROUPS, read_flags, with_option_flags
from rlgauge.cli.show import Full, Json
from rlgauge.suite.options import COMMAND_DEFAULTS
from rlgauge.suite.specs import Suite

_NAMED = re.compile(r"([\w.+-]+)=(.+)", re.DOTALL)


@with_option_flags
def run(
    *policy: Annotated[str, Parameter(group=GROUPS["What to evaluate"])],
    env: Annotated[str | None, Parameter(group=GROUPS["What to evaluate"], metavar="ENV")] = None,
    json: Json = False,
    full: Full = False,
    **options: Any,
) -> int:
    """Evaluate policies on an environment. Repeated with the same --out, it resumes.

    Args:
        policy: A Stable-Baselines3 checkpoint, random, module:object or file.py:object. Write
            NAME=POLICY to name it.
        env: An id, module:object or file.py:object. A checkpoint in an RL Zoo folder names its own.
        json: Print one JSON object instead of tables.
        full: Print every table, however large the run.
        options: The options of `evaluate`.
    """
    policies = list(map(_policy, policy))
    suite = Suite(policies=policies, conditions=env, **{**COMMAND_DEFAULTS, **read_flags(options)})
    sys.path.append(os.getcwd())  # noqa: PTH109 - For module:object, as under `python -m`.

    from rlgauge.runner.session import Interrupted, run_suite

    try:
        with console.stdout_to_stderr():
            results = run_suite(suite)
    except Interrupted as interruption:
        console.write_results(interruption.results, json, full)
        resume = "Repeat the command to go on." if suite.out else "With `out`, a run can resume."
        console.complain(f"Interrupted. {resume}")
        return console.INTERRUPTED
    console.write_results(results, json, full)
    if suite.out and suite.progress:
        console.complain(f"The episodes are in {suite.out}.")
    return console.EPISODES_FAILED if results.failed else console.DONE


def _policy(text: str) -> dict[str, str]:
    if (match := _NAMED.fullmatch(text)) and not os.path.exists(text):  # noqa: PTH110
        return {"name": match[1], "source": match[2]}
    return {"source": text}
