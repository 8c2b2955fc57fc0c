"""The parts of what a policy returns, and what their names say about them."""

import dataclasses
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.text import listing

#: An output with such a name declares itself. Unity ML-Agents exports the longer forms.
_ACTION = re.compile(r"(deterministic_)?(continuous_|discrete_)?actions?")
_SCORES = re.compile(r"logits|probs|probabilities|q_values|dist")
_NO_ACTION = re.compile(
    r"(state_)?values?|v|vf(_preds)?|critic|baseline|entropy|(\w+_)?log_?p(robs?|i)?"
    r"|(log_?)?(std|sigma|scale|var)|version_number|memory_size|is_continuous_control|\w+_shape"
)

#: "action": its name says that it is the action. "open": it may be. "reserve": another output is
#: named as the action, so this one counts only as the greedy form of that.
Claim = Literal["action", "open", "reserve"]


@dataclass(frozen=True)
class OutputPath:
    """Where a part lies in a result. Without keys it is the whole result.

    Attributes:
        keys: The positions, keys and attributes that lead to it.
        names: What each of those is called.
        position: That of its outermost container or itself in the result, from 0.
    """

    keys: tuple[Any, ...] = ()
    names: tuple[str, ...] = ()
    position: int = field(default=0, compare=False)

    def pick(self, result: Any) -> Any:
        """Returns the part."""
        for key in self.keys:
            result = getattr(result, key) if dataclasses.is_dataclass(result) else result[key]
        return result

    def __str__(self) -> str:
        return ".".join(self.names)


class WithoutMemory(tuple[Any, ...]):
    """The rest of a result whose last parts were the policy's memory."""


def split_memory(result: object, memory: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns a recurrent policy's result without its last parts, and those by their parameters."""
    if isinstance(result, tuple | list) and len(result) > (count := len(memory)):
        is_named = len(result) == count + 1 and isinstance(result[0], Mapping)
        rest = result[0] if is_named else WithoutMemory(result[:-count])
        return rest, dict(zip(memory, result[-count:], strict=True))
    return result, memory


def is_distribution(value: object) -> bool:
    """Whether a value is one of torch's distributions, or a list with one for each choice."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    parts = value if isinstance(value, list | tuple) else [value]
    return bool(parts) and all(isinstance(p, torch.distributions.Distribution) for p in parts)


def output_paths(result: object, action_size: int | None) -> list[OutputPath]:
    """Returns where the arrays and distributions of a result are.

    Args:
        result: What a policy has returned.
        action_size: The numbers in an action. So many plain numbers in a tuple are one action.
    """

    def below(value: object, path: OutputPath) -> Iterator[OutputPath]:
        children = _children(value, action_size)
        if children is None:
            yield path
            return
        for position, (key, name, child) in enumerate(children):
            if child is not None:
                outermost = path.position if path.keys else position
                yield from below(
                    child, OutputPath((*path.keys, key), (*path.names, name), outermost)
                )

    return list(below(result, OutputPath())) or [OutputPath()]


def _children(value: object, action_size: int | None) -> list[tuple[Any, str, Any]] | None:
    if is_distribution(value):
        return None
    if isinstance(value, Mapping):
        return [(key, str(key), item) for key, item in value.items()]
    if dataclasses.is_dataclass(value):
        return [(f.name, f.name, getattr(value, f.name)) for f in dataclasses.fields(value)]
    if not isinstance(value, tuple | list):
        return None
    are_numbers = all(isinstance(item, int | float | np.number) for item in value)
    if are_numbers and (isinstance(value, list) or len(value) == action_size):
        return None
    names = getattr(value, "_fields", None) or map(str, range(len(value)))
    return list(zip(range(len(value)), names, value, strict=True))


def is_named_as_scores(path: OutputPath) -> bool:
    """Whether the name of an output says that it holds the scores of the actions."""
    return bool(path.names and _SCORES.fullmatch(path.names[-1]))


def is_named_as_action(name: str) -> bool:
    """Whether the name of an output says that it is the action, or the scores of the actions."""
    return bool(_ACTION.fullmatch(name) or _SCORES.fullmatch(name))


def claims(paths: list[OutputPath], chosen: str | None) -> dict[OutputPath, Claim]:
    """Returns the parts that may be the action, going by their names and by `action_output`."""
    if paths == [OutputPath()]:
        return {paths[0]: "open"}
    if chosen is not None:
        if not (found := [path for path in paths if _is_called(path, chosen, paths)]):
            raise InputError(
                f"It has no output {chosen!r}. Set `action_output` to one of "
                f"{listing(list(map(str, paths)), 12)}"
            )
        return dict.fromkeys(found, "open")
    possible = [path for path in paths if not _NO_ACTION.fullmatch(path.names[-1].lower())] or paths
    ranks: list[tuple[re.Pattern[str], Claim]] = [(_ACTION, "action"), (_SCORES, "open")]
    for pattern, claim in ranks:
        if named := [path for path in possible if pattern.fullmatch(path.names[-1])]:
            return {path: claim if path in named else "reserve" for path in possible}
    return dict.fromkeys(possible, "open")


def _is_called(path: OutputPath, chosen: str, paths: list[OutputPath]) -> bool:
    from_the_end = path.position - paths[-1].position - 1
    return chosen in (str(path), path.names[0], str(path.position), str(from_the_end)) or (
        chosen == path.names[-1] and not chosen.isdecimal()
    )
