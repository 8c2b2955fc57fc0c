"""A function, or any other callable, from one observation to one action."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlgauge.core.errors import InputError, describe
from rlgauge.core.protocols import Batching, Env, Spaces
from rlgauge.core.references import Reference
from rlgauge.core.structures import detached, is_finite


@dataclass(frozen=True)
class CallableAgent:
    """The user's callable. A class, or a name followed by parentheses, is called to make one."""

    code: Reference
    batching: Batching = "opaque"

    def adapt(self, env: Env) -> Env:
        """Returns the environment as it is."""
        return env

    def check(self, spaces: Spaces) -> list[str]:
        """Accepts any spaces: only running it can tell."""
        return []

    def build(self, spaces: Spaces) -> "CallablePolicy":
        """Finds the callable, and checks that an observation is all it needs."""
        function = self.code.get()
        if self.code.kwargs is not None or _is_class_of_callables(function):
            try:
                function = self.code()
            except Exception as error:
                raise InputError(
                    f"Cannot make the policy {self.code}: {describe(error)}\nGive its arguments "
                    "as in file.py:Policy(size=3)."
                ) from error
        _require_callable(function, self.code)
        return CallablePolicy(function)


class CallablePolicy:
    """Whatever memory the callable has is its own, so only one episode may be alive."""

    reads = None

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def start(self, seed: int) -> None:
        """Calls the callable's `reset`, if it has one."""
        if callable(reset := getattr(self._function, "reset", None)):
            reset()

    def act(self, observations: Any, states: Sequence[Any]) -> Sequence[Any]:
        """Asks for one action. Each side gets a copy, since either may change its arrays later."""
        (observation,) = observations
        action = self._function(detached(observation))
        if not is_finite(action):
            raise InputError("The policy's action is not finite")
        return [detached(action)]


def _is_class_of_callables(value: object) -> bool:
    return isinstance(value, type) and any("__call__" in vars(base) for base in value.__mro__)


def _require_callable(function: Any, code: Reference) -> None:
    ancestry = {base.__module__.partition(".")[0] for base in type(function).__mro__}
    if "stable_baselines3" in ancestry:
        raise InputError(
            f"The policy {code} is a live Stable-Baselines3 object. Save the model, and its "
            "VecNormalize if it has one, and give the path of the .zip."
        )
    if "torch" in ancestry or not callable(function):
        raise InputError(
            f"The policy {code} is a {type(function).__name__}. Give a checkpoint's path, "
            "'random', or a function from one NumPy observation to one action."
        )
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return
    try:
        signature.bind(None)
    except TypeError:
        raise InputError(
            f"The policy {code} takes {signature}, but it is called with one observation. If it "
            "makes a policy, put parentheses after its name: file.py:make_policy()."
        ) from None
