"""One instance, played for a few steps with actions that depend on nothing but their seed."""

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlgauge.core.data.nested_arrays import as_numpy
from rlgauge.core.identity.code_references import names_in
from rlgauge.core.randomness.global_state import RandomState, seed_global_generators
from rlgauge.environments.episode_setup import as_for_episode
from rlgauge.environments.generators import seed_for_episode
from rlgauge.environments.legacy import layers
from rlgauge.environments.masks import mask_method, read_mask
from rlgauge.environments.reset_options import ResetOptions
from rlgauge.environments.steps import with_cost_in_info
from rlgauge.environments.task import Task

Numbers = NDArray[np.float64]
#: Of a large observation, so many numbers are compared.
_MOST_NUMBERS = 2**16
_NUMBERS = (np.ndarray, np.generic, int, float)


class ProbeEpisode(NamedTuple):
    """The numbers of an episode's first observation, of its rewards and ends, and of the rest."""

    start: Numbers
    outcomes: Numbers
    later: Numbers

    def is_same(self, other: "ProbeEpisode") -> bool:
        """Whether two are equal to the last bit."""
        return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(self, other, strict=True))

    def is_alike(self, other: "ProbeEpisode") -> bool:
        """Whether they are equal but for what a simulator's warm start would change."""
        return all(map(are_alike, self, other))


def are_alike(a: Numbers, b: Numbers) -> bool:
    """Whether two vectors are equal but for rounding."""
    return a.shape == b.shape and bool(near(a, b).all())


def near(a: Numbers, b: Numbers) -> NDArray[np.bool_]:
    """The same for each entry."""
    return np.isclose(a, b, rtol=1e-6, atol=1e-7, equal_nan=True)


def numbers_in(value: Any) -> Numbers:
    """Returns all the numbers of an observation as one vector. A text counts as its checksum."""
    numbers = np.concatenate([np.zeros(0), *_leaves(value)])
    return numbers[:: -(-len(numbers) // _MOST_NUMBERS) or 1]


def _leaves(value: Any) -> Iterator[Numbers]:
    value = as_numpy(value)
    if isinstance(value, str | bytes):
        yield np.array([zlib.crc32(ascii(value).encode()) % 2**16], float)
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif isinstance(value, _NUMBERS) and (array := np.asarray(value)).dtype.kind in "biuf":
        yield array.astype(np.float64).ravel()


class ProbeInstance:
    """Makes an instance as an engine would for the episode with some seed.

    Attributes:
        env: The instance, in a form that plays one episode.
        globals_when_made: The global generators, as its constructor has left them.
        generators: The paths of those of its own that each episode is to have a stream for.
        takes_ints: Whether it has taken a discrete action as Python's int, if it has had one.
        options: What the latest reset was given.
        steps: The results of all its steps.
    """

    def __init__(
        self, task: Task, seed: int, options: Callable[[], ResetOptions | None], beat: Any
    ) -> None:
        self._new_options, self._beat = options, beat
        self._has_seats = task.kind.has_seats
        self._cleanup, self._episode = ExitStack(), ExitStack()
        seed_global_generators(seed)
        self._instance = task.make()
        self.globals_when_made = RandomState.capture()
        self._cleanup.callback(task.close, self._instance)
        self.env: Any = self._cleanup.enter_context(task.kind.single(self._instance))
        self._cleanup.enter_context(self._episode)
        self.generators: frozenset[str] = frozenset()
        self.takes_ints: bool | None = False if _calls_item(self.env) else None
        self.steps: list[tuple[Any, ...]] = []
        beat()

    def close(self) -> None:
        """Closes the instance."""
        self._cleanup.close()

    def reset(self, seed: int) -> None:
        """Starts an episode."""
        self._episode.close()
        seed_global_generators(seed)
        self._episode.enter_context(as_for_episode(self._instance, seed))
        self.options = self._new_options()
        keywords = {} if self.options is None else {"options": self.options}
        self._observation, self._info = self.env.reset(seed=seed, **keywords)
        self._start, self._is_over = numbers_in(self._observation), False
        self._outcomes: list[Numbers] = []
        self._later: list[Numbers] = []
        self._seed, self._actions = seed, None
        self._beat()

    def step(self) -> None:
        """Takes a random legal action, unless the episode is over."""
        space = getattr(self.env, "action_space", None)
        if self._is_over or space is None:
            return
        if self._actions is None:
            self._episode.callback(seed_for_episode(self.env, self.generators, self._seed))
            self._actions = copy.deepcopy(space)
            self._actions.seed(self._seed)
        result = self._take(self._action())
        self.steps.append(result := with_cost_in_info(result))
        self._observation, reward, terminated, truncated, self._info = result
        self._is_over = bool(terminated or truncated)
        paid = getattr(self.env, "rewards", {}) if self._has_seats else reward
        self._outcomes.append(numbers_in([paid, self._is_over]))
        self._later.append(numbers_in(self._observation))
        self._beat()

    def so_far(self) -> ProbeEpisode:
        """Returns what the episode has shown."""
        outcomes, later = (np.concatenate([[], *parts]) for parts in (self._outcomes, self._later))
        return ProbeEpisode(self._start, outcomes, later)

    def play(self, seed: int, steps: int) -> ProbeEpisode:
        """Starts an episode, and takes some steps of it."""
        self.reset(seed)
        return self.go_on(steps)

    def sequence(self, seeds: Iterable[int], steps: int) -> Iterator[ProbeEpisode]:
        """Plays episodes one after the other, until an instance with a list of starts runs out."""
        for turn, seed in enumerate(seeds):
            try:
                self.reset(seed)
            except (LookupError, StopIteration):
                if not turn:
                    raise
                return
            yield self.go_on(steps)

    def go_on(self, steps: int) -> ProbeEpisode:
        """Takes some steps, and returns what the episode has shown."""
        for _ in range(steps):
            self.step()
        return self.so_far()

    def _action(self) -> Any:
        assert self._actions is not None
        if not self._has_seats:
            return _legal(self._actions, mask_method(self.env), self._observation, self._info)
        return {
            agent: _legal(self._actions[agent], None, own, self._info.get(agent))
            for agent, own in self._observation.items()
        }

    def _take(self, action: Any) -> Any:
        if not isinstance(action, np.integer) or self.takes_ints is False:
            return self.env.step(action)
        try:
            result = self.env.step(int(action))
        except (AttributeError, TypeError):  # It is written for NumPy's, as in `action.item()`.
            self.takes_ints = False
            return self.env.step(action)
        self.takes_ints = True
        return result


def _calls_item(env: object) -> bool:
    """Whether some `step` is written for NumPy's numbers, if only in one of its branches."""
    steps = (getattr(type(layer).step, "__code__", None) for layer in layers(env))
    return any("item" in names_in(code) for code in steps if code)


def _legal(space: Any, method: Any, observation: Any, info: Any) -> Any:
    mask = read_mask(method, observation, info) if isinstance(space, spaces.Discrete) else None
    return space.sample() if mask is None else space.sample(mask.astype(np.int8))
