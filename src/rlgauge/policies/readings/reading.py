"""A reading is one way of calling a policy and of taking an action from its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rlgauge.core.identity.code_references import spell_arguments
from rlgauge.policies.readings.inputs import InputForm
from rlgauge.policies.readings.outputs import OutputPath
from rlgauge.suite.policy_options import Meaning

Holds = Meaning | Literal["distribution", "unsquashed distribution"]
_MEANINGS = {
    "auto": "decides the action",
    "actions": "is the action",
    "unsquashed": "is squashed by tanh to the bounds",
    "logits": "holds logits or action values",
    "probabilities": "holds probabilities",
    "distribution": "is a distribution",
    "unsquashed distribution": "is a distribution, whose draws are squashed by tanh to the bounds",
}


@dataclass(frozen=True)
class Call:
    """How a policy is asked.

    Attributes:
        method: The dotted name of the method or submodule, or "" for the object itself.
        form: What it is given as the observation.
        arguments: The keywords that are the same at every step.
        width: The rows of each call.
        needs_no_gradients: Whether it runs only under `torch.no_grad`, which its caller sets.
        is_restored: Whether its object is put back as it was given, for each episode.
    """

    method: str = ""
    form: InputForm = field(default_factory=InputForm)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    width: int = 1
    needs_no_gradients: bool = False
    is_restored: bool = False


@dataclass(frozen=True)
class Reading:
    """A call, the part of its result that counts, and what that part holds."""

    call: Call
    output: OutputPath = field(default_factory=OutputPath)
    meaning: Holds = "actions"

    def clauses(self, subject: str) -> tuple[str, ...]:
        """Says how it is called and how its result is read. `subject` names what is called."""
        call = self.call
        arguments = f" and {spell_arguments(call.arguments)}" if call.arguments else ""
        result = f"its output {self.output}" if self.output.keys else "its result"
        clauses = f"{subject} gets {call.form}{arguments}", f"{result} {_MEANINGS[self.meaning]}"
        restored = "its memory starts each episode as it was given"
        return (*clauses, restored) if call.is_restored else clauses
