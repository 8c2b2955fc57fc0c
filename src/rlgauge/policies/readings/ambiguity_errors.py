"""What no trial can settle, and the error that lists the options which do."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.data.nested_arrays import mapped
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import SampledStep
from rlgauge.core.interfaces.protocols import Space
from rlgauge.core.text import listing
from rlgauge.policies.networks.distributions import Array
from rlgauge.policies.networks.spaces import bounds_text
from rlgauge.policies.readings.inputs import has_images
from rlgauge.policies.readings.trial import CandidateReading, ReadingTrial, are_close

_MOST_LISTED = 12
#: The sizes of the random weights under which a network shows the ends of its range.
SCALES = (1.0, 3.0, 10.0, 10.0, 30.0, 30.0, 100.0, 100.0)
_SLACK, _SATURATED = 1e-6, 0.98
#: By an option, what it says.
_TOPICS = {
    "call": "which method acts",
    "call_kwargs": "whether it should explore",
    "inputs": "what its inputs are",
    "action_output": "which output is the action",
    "outputs": "what that output holds",
    "action_range": "whether its actions are to be scaled to the bounds",
}


class ReadingOption(NamedTuple):
    """Some options that settle a reading, and what that reading does."""

    options: dict[str, Any]
    effect: str = ""


def require_one_answer(
    trial: ReadingTrial,
    candidates: list[CandidateReading],
    observation: Space | None,
    names_methods: bool,
) -> None:
    """Raises InputError unless there is one candidate, with nothing left open about it."""
    choices = []
    for candidate in candidates:
        own = [_choice_of(candidate, candidates, names_methods)] if len(candidates) > 1 else []
        questions = [
            own,
            _about_pixels(trial, candidate, observation),
            _about_scale(trial, candidate),
        ]
        for answers in itertools.product(*filter(None, questions)):
            choices.append(_joined(answers))
    if len(choices) > 1:
        raise ambiguous(choices)


def ambiguous(choices: list[ReadingOption]) -> InputError:
    """Returns the error that lists some readings, each with the options that ask for it."""
    names = [name for name in _TOPICS if len({repr(c.options.get(name)) for c in choices}) > 1]
    lines = [
        f"- {' '.join(f'`{name}={value!r}`' for name, value in choice.options.items())}"
        + (f": {choice.effect}" if choice.effect else "")
        for choice in choices[:_MOST_LISTED]
    ]
    topics = listing([_TOPICS[name] for name in names], len(_TOPICS)) or "how it is called"
    return InputError(
        f"It can be read in {len(choices)} ways that act differently, and nothing shows {topics}. "
        "Set the options of the right one:\n" + "\n".join(lines)
    )


def _joined(answers: Iterable[ReadingOption]) -> ReadingOption:
    options: dict[str, Any] = {}
    effects = []
    for answer in answers:
        inputs = [*options.get("inputs", ()), *answer.options.get("inputs", ())]
        options |= answer.options | ({"inputs": inputs} if inputs else {})
        effects.append(answer.effect)
    return ReadingOption(options, "; ".join(filter(None, effects)))


def _choice_of(
    candidate: CandidateReading, rivals: list[CandidateReading], names_methods: bool
) -> ReadingOption:
    call, output = candidate.reading.call, candidate.reading.output
    siblings = [c.reading.call for c in rivals if c.reading.call.method == call.method]
    options: dict[str, Any] = {}
    if names_methods or len(siblings) < len(rivals):
        options["call"] = call.method or "__call__"
    defaults = {k: v for other in siblings for k, v in other.arguments.items()}
    if differing := [k for k in defaults if len({repr(s.arguments.get(k)) for s in siblings}) > 1]:
        # A flag that a reading leaves out has the other value by default.
        options["call_kwargs"] = {k: call.arguments.get(k, not defaults[k]) for k in differing}
    if words := [w for w in call.form.words if any(w not in s.form.words for s in siblings)]:
        options["inputs"] = words
    if output.keys:
        is_position = isinstance(output.keys[0], int) and str(output).isdecimal()
        options["action_output"] = int(str(output)) if is_position else str(output)
    manner = "draws" if candidate.varies else "takes"
    return ReadingOption(options, f"{manner} {_actions_text(candidate, rivals)}")


def _actions_text(candidate: CandidateReading, rivals: list[CandidateReading]) -> str:
    """Shows its action for the first observation on which the readings disagree."""
    every = [rival.behaviour.actions for rival in rivals]
    rows = range(min(map(len, every)))
    row = next(
        (r for r in rows if not all(are_close(a[r : r + 1], every[0][r : r + 1]) for a in every)), 0
    )
    numbers = [f"{number:.3g}" for number in candidate.behaviour.actions[row].astype(float)]
    shown = ", ".join(numbers[:4]) + (", ..." if len(numbers) > 4 else "")
    return f"the action {shown}" if len(numbers) == 1 else f"the action [{shown}]"


def _about_pixels(
    trial: ReadingTrial, candidate: CandidateReading, observation: Space | None
) -> list[ReadingOption]:
    is_said = any(word.startswith("pixels") for word in trial.options.inputs)
    if (
        is_said
        or not has_images(observation)
        or not trial.caller.takes_raw_pixels(candidate.reading)
    ):
        return []
    return [
        ReadingOption({"inputs": ["pixels-0-1"]}, "pixels are divided by 255 first"),
        ReadingOption({"inputs": ["pixels-0-255"]}, "its first layer gets pixels up to 255"),
    ]


def _about_scale(trial: ReadingTrial, candidate: CandidateReading) -> list[ReadingOption]:
    space, options, reading = trial.space, trial.options, candidate.reading
    if not (isinstance(space, kinds.Box) and options.action_range is None):
        return []
    if not reading.meaning.startswith("unsquashed") and (
        limits := squashed_range(
            candidate.behaviour.center, lambda: _scrambled(trial, candidate), space
        )
    ):
        return range_choices(limits, space)
    is_said = options.outputs != "auto" or options.action_output is not None
    may_be_mean = candidate.has_twin and candidate.claim != "action" and not candidate.varies
    if may_be_mean and not is_said and reading.meaning == "actions" and space.is_bounded():
        return [
            ReadingOption({"outputs": "actions"}, "that is the action itself"),
            ReadingOption(
                {"outputs": "unsquashed"}, "that is a mean which is yet to be squashed by tanh"
            ),
        ]
    return []


def range_choices(limits: tuple[int, int], space: Space | None) -> list[ReadingOption]:
    """Returns the two readings of actions that never leave other limits than the bounds."""
    own = f"its actions never leave [{limits[0]}, {limits[1]}]"
    return [
        ReadingOption({"action_range": limits}, f"{own}, and are scaled to {bounds_text(space)}"),
        ReadingOption({"action_range": "env"}, f"{own}, and reach the environment as they are"),
    ]


def squashed_range(
    actions: Array, scrambled: Callable[[], Iterator[Array]], space: kinds.Box
) -> tuple[int, int] | None:
    """Returns (-1, 1) or (0, 1) if a network is built to stay there, and the bounds are others.

    Actions that are merely small prove nothing. But under large random weights a last tanh, sigmoid
    or clamp drives them to the ends of its range and no further, and any other last layer does not.

    Args:
        actions: Its unclipped actions on some observations, of shape [N, A].
        scrambled: Yields the same under random weights of each of `SCALES`.
        space: The environment's actions.
    """
    low, high = space.low.ravel(), space.high.ravel()
    if not space.is_bounded() or (
        np.allclose(low, -1) and np.allclose(high, 1) and actions.min() < 0
    ):
        return None
    if not (abs(actions) <= 1 + _SLACK).all():
        return None
    seen = [actions]
    for values in scrambled():
        seen.append(values[np.isfinite(values).all(axis=1)])
        if (abs(seen[-1]) > 1 + _SLACK).any():
            return None
    values = np.concatenate(seen)
    if abs(values).max() < _SATURATED or np.ptp(values, axis=0).max() < 0.5:
        return None
    least = 0 if values.min() >= 0 and values.min() < 1 - _SATURATED else -1
    is_inside = ((values >= low - _SLACK) & (values <= high + _SLACK)).all()
    fills_bounds = is_inside and low.min() >= least - _SLACK and high.max() <= 1 + _SLACK
    return None if fills_bounds else (least, 1)


def _scrambled(trial: ReadingTrial, candidate: CandidateReading) -> Iterator[Array]:
    is_network = trial.caller.is_network(candidate.reading.call.method)
    for seed, scale in enumerate(SCALES):
        episodes = trial.episodes
        if is_network:  # Its weights may be constants, which only larger inputs get past.
            episodes = [[_enlarged(step, scale) for step in episode] for episode in episodes]
        values = None
        with trial.caller.scrambled(scale, seed) as has_network, suppress(Exception):
            if has_network:
                values = trial.behaviour(candidate.reading, episodes, noise=False).center
        if values is not None:
            yield values


def _enlarged(step: SampledStep, scale: float) -> SampledStep:
    def enlarge(part: Any) -> Any:
        return part * scale if np.asarray(part).dtype.kind == "f" else part

    return step._replace(observation=mapped(enlarge, step.observation))
