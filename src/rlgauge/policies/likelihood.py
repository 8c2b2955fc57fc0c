"""What a policy would have done at each step of episodes that are already over."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces as kinds
from gymnasium.envs.registration import EnvSpec

from rlgauge.core.errors import InputError
from rlgauge.core.global_state import seed_global_generators
from rlgauge.core.protocols import Agent, Spaces
from rlgauge.core.relay import Relay
from rlgauge.core.seeds import stream
from rlgauge.core.steps import Steps
from rlgauge.core.structures import detached, mapped, rows_of, stacked
from rlgauge.policies.agents import entered
from rlgauge.policies.choosing import Chooser, Outputs, choice_sizes
from rlgauge.policies.distributions import Array, Categorical, Given
from rlgauge.policies.heads import categorical
from rlgauge.policies.model_policy import ModelPolicy
from rlgauge.policies.random import RandomPolicy

#: The actions that stand for a continuous distribution in an expectation.
SAMPLES = 4
_ROWS, _EPISODES = 8192, 256


@dataclass(frozen=True)
class Opinion:
    """A policy's view of N steps.

    Attributes:
        log_probs: Of the logged actions. Minus infinity where it would not have taken them.
        greedy: Its likeliest actions, if it has such.
        spread: Over Discrete actions their probabilities, of shape [N, A]. Over others, actions
            drawn from it, of shape [N, K, ...]. None if it was not asked for or cannot be had.
        is_exact: False if it only tells its action, so that its probabilities are taken as 0 or 1.
    """

    log_probs: Array
    greedy: Array | None
    spread: Array | None
    is_exact: bool = True


@dataclass
class _Context:
    seed: int
    episode: int
    reward: float = 0.0
    legal: Array | None = None
    info: dict[str, Any] = field(default_factory=dict)
    agent: Any = None
    may_mask: bool = True

    def mask(self) -> Array | None:
        return self.legal

    def keep_history(self) -> Any:
        raise InputError("A policy that asks for `history` or `env` cannot be judged from a log.")

    copy_env = keep_history


class _Forcing(Chooser):
    """Stands in for a policy's chooser: notes the outputs, and has the logged actions taken."""

    def __init__(self, own: Chooser) -> None:
        vars(self).update(vars(own))
        self.seen: Outputs | None = None
        self.logged: Any = None
        self.legal: Array | None = None

    def masks(self, states: Any) -> Array | None:
        if self.masking == "required" and self.legal is None:
            raise InputError(
                "The policy needs action masks, and the log has no action_mask column. Add one, or "
                "set `masks` to off."
            )
        return None if self.masking == "ignored" else self.legal

    def choose(self, outputs: Outputs, states: Any, masks: Array | None) -> Any:
        center = self.usable(outputs, masks)
        self.seen = outputs._replace(center=center)
        offset, factor = outputs.scale or (0, None)
        return (
            self.logged if factor is None else ((self.logged - offset) / factor).astype(np.float32)
        )


class Judge:
    """Runs a policy along logged episodes, behind its adapter.

    Args:
        agent: The policy, built to sample if it is to be judged by its distribution.
        spaces: Those of the log.
        limit: The environment's step limit, which a time feature needs.
        sampled: Whether it is judged by its distribution rather than by its greedy action.
        own: The user's object, if that has a `log_prob(observations, actions)`.
    """

    def __init__(
        self, agent: Agent, spaces: Spaces, limit: int | None, sampled: bool, own: Any = None
    ) -> None:
        self._agent, self._sampled, self._own = agent, sampled, own
        self._action: Any = spaces.action
        self._relay = Relay(spaces.observation, spaces.action)
        self._relay.spec = EnvSpec("Log-v0", max_episode_steps=limit)
        self._adapted = agent.adapt(self._relay)
        self._has_adapter = self._adapted is not self._relay
        self._reads = self._adapted.observation_space
        seen = Spaces(self._reads, self._adapted.action_space)
        if not own:
            agent.check(seen)
        self._policy: Any = None if own else agent.build(seen)
        self._width = getattr(self._policy, "width", None)
        self._inner: Any = getattr(self._policy, "policy", self._policy)
        self._forcing: _Forcing | None = None
        if chooser := getattr(self._inner, "chooser", None):
            self._forcing = self._inner.chooser = _Forcing(chooser)  # type: ignore[union-attr]

    @property
    def has_memory(self) -> bool:
        """Whether its actions may depend on more than the logged observation."""
        model = getattr(self._inner, "model", None)
        is_stateful = any(getattr(self._inner, name, False) for name in ("is_stateful", "is_reset"))
        return self._has_adapter or bool(getattr(model, "memory", ())) or is_stateful

    def __call__(self, steps: Steps, with_spread: bool = False) -> Opinion:
        """Returns its opinion of some episodes."""
        observations = self._observations(steps)
        generator = stream(int(steps.ids[0]), "expectation") if with_spread else None
        if self._own:
            return self._ask_own(observations, steps.actions, with_spread)
        if isinstance(self._policy, RandomPolicy):
            return self._uniform(steps, generator)
        parts, places = [], []
        with entered(self._policy), np.errstate(divide="ignore"):
            for rows, states in self._calls(steps):
                live = [at for at, state in enumerate(states) if state is not False]
                opinion = self._ask(steps, observations, rows, states, generator)
                parts.append([None if part is None else part[live] for part in opinion[:3]])
                places.append(rows[live])
        order = np.argsort(np.concatenate(places), kind="stable")
        joined = (
            None if p[0] is None else np.concatenate(p)[order] for p in zip(*parts, strict=True)
        )
        return Opinion(*joined, is_exact=opinion[3])  # type: ignore[arg-type, misc]

    def _observations(self, steps: Steps) -> Any:
        """Returns what the policy sees, in the shapes and types of its space."""
        raw = _conformed(steps.observations, self._relay.observation_space)
        if not self._has_adapter:
            return raw
        seen, relay = [], self._relay
        for row, time in enumerate(steps.times.tolist()):
            observation = mapped(lambda part, at=row: part[at], raw)  # type: ignore[misc]
            if time:
                relay.action = steps.actions[row - 1]
                relay.result = observation, steps.rewards[row - 1], False, False, {}
                seen.append(detached(self._adapted.step(relay.action)[0]))
            else:
                relay.result = observation, {}
                seen.append(detached(self._adapted.reset()[0]))
        return _conformed(stacked(seen), self._reads)

    def _calls(self, steps: Steps) -> Iterator[tuple[Array, list[Any]]]:
        """Yields the rows of each call and their states. That of a row that only pads is False."""
        policy, count = self._inner, len(steps.rewards)
        if (
            isinstance(policy, ModelPolicy)
            and not policy.model.memory
            and policy.batching != "opaque"
        ):
            for first in range(0, count, size := self._width or _ROWS):
                real = min(size, count - first)
                rows = np.minimum(np.arange(first, first + (self._width or real)), count - 1)
                yield rows, [None] * real + [False] * (len(rows) - real)
            return
        size = 1 if policy.batching == "opaque" else self._width or _EPISODES
        by_length = np.argsort(-steps.lengths, kind="stable")
        for group in (by_length[at : at + size] for at in range(0, len(by_length), size)):
            contexts: list[Any] = [_Context(int(steps.ids[e]) % 2**31, int(e)) for e in group]
            seed_global_generators(contexts[0].seed)
            states = list(map(policy.start, contexts))
            for time in range(steps.lengths[group[0]]):
                rows = steps.firsts[group[steps.lengths[group] > time]] + time
                for context, row in zip(contexts, rows, strict=False):
                    context.reward = float(steps.rewards[row - 1]) if time else 0.0
                    context.legal = None if steps.masks is None else steps.masks[row]
                spare = (self._width or len(rows)) - len(rows)
                yield (
                    np.append(rows, [rows[0]] * spare).astype(int),
                    states[: len(rows)] + [False] * spare,
                )

    def _ask(
        self, steps: Steps, observations: Any, rows: Array, states: list[Any], generator: Any
    ) -> tuple[Any, ...]:
        batch = mapped(lambda part: part[rows], observations)
        if self._inner.reads is None:
            batch = rows_of(batch, len(rows))
        logged = steps.actions[rows].reshape(len(rows), *self._action.shape)
        if forcing := self._forcing:
            forcing.logged, forcing.seen = logged, None
            forcing.legal = None if steps.masks is None else steps.masks[rows]
        taken = self._inner.act(batch, [None if state is False else state for state in states])
        if not (forcing and forcing.seen):
            taken = np.array([taken[0] if action is None else action for action in taken])
            return self._of(Outputs(Given(self._action.shape), taken), logged, generator)
        return self._of(forcing.seen, logged, generator)

    def _of(self, outputs: Outputs, logged: Array, generator: Any) -> tuple[Any, ...]:
        distribution, center, spread = outputs[:3]
        offset, factor = outputs.scale or (0, 1)
        greedy, log_probs, draws = distribution.greedy(center), None, None
        greedy = greedy * factor + offset if outputs.scale else greedy
        if self._sampled and outputs.scale:  # The bounds are then -1 and 1.
            own = (logged - offset) / factor
            log_probs = distribution.log_prob(center, spread, own, (-1.0, 1.0))
            if log_probs is not None:  # A bound has a mass rather than a density.
                log_probs -= (np.log(factor) * (abs(own) != 1)).reshape(len(own), -1).sum(axis=1)
        elif self._sampled:
            log_probs = distribution.log_prob(center, spread, logged, None)
        if is_exact := log_probs is not None:
            if generator and isinstance(self._action, kinds.Discrete):
                draws = distribution.probabilities(center)
            elif generator:
                noises = (distribution.noise(generator, len(center)) for _ in range(SAMPLES))
                draws = np.stack([distribution.sample(center, spread, n) for n in noises], axis=1)
                draws = np.clip(draws, -1, 1) * factor + offset if outputs.scale else draws
        else:
            is_same = (greedy == logged).reshape(len(logged), -1).all(axis=1)
            is_discrete = bool(choice_sizes(self._action))
            log_probs = np.where(is_same & is_discrete, 0.0, -np.inf)
            if generator and isinstance(self._action, kinds.Discrete):
                draws = (greedy[:, None] == _options(self._action)) * 1.0
            elif generator:
                draws = greedy[:, None]
        return log_probs, greedy, draws, is_exact or not self._sampled

    def _uniform(self, steps: Steps, generator: Any) -> Opinion:
        space, count = self._action, len(steps.rewards)
        if isinstance(space, kinds.Box):
            if not space.is_bounded():
                raise InputError("`random` needs the bounds of the actions. Name the `env`.")
            draws = generator and generator.uniform(
                space.low, space.high, (count, SAMPLES, *space.shape)
            )
            return Opinion(
                np.full(count, -np.log(space.high - space.low).sum(dtype=float)), None, draws
            )
        logits = np.zeros((count, sum(choice_sizes(space))))
        distribution = Categorical(
            tuple(choice_sizes(space)), space.shape, getattr(space, "start", None)
        )
        if steps.masks is not None and self._policy.masking != "ignored":
            logits = distribution.masked(logits, steps.masks)
        logged = steps.actions.reshape(count, *space.shape)
        self._sampled = True
        log_probs, _, draws, _ = self._of(Outputs(distribution, logits), logged, generator)
        return Opinion(log_probs, None, draws)

    def _ask_own(self, observations: Any, actions: Array, with_spread: bool) -> Opinion:
        def ask(some: Array) -> Array:
            values = np.asarray(self._own.log_prob(observations, some), np.float64)
            if values.shape != (len(some),) or np.isnan(values).any():
                raise InputError(
                    f"The policy's `log_prob` gave the shape {values.shape} or NaN for {len(some)} "
                    "steps. Return one number for each."
                )
            return values

        if not (isinstance(self._action, kinds.Discrete) and (with_spread or not self._sampled)):
            return Opinion(ask(actions), None, None)
        options = _options(self._action)
        logits = np.stack([ask(np.full(len(actions), option)) for option in options], axis=1)
        return Opinion(*self._of(Outputs(categorical(self._action), logits), actions, True))


def _options(space: Any) -> Array:
    return np.arange(space.start, space.start + space.n)


def _conformed(values: Any, space: Any) -> Any:
    if isinstance(space, kinds.Dict):
        return {key: _conformed(values[key], part) for key, part in space.spaces.items()}
    if isinstance(space, kinds.Tuple):
        parts = values if isinstance(values, tuple) else values.T
        return tuple(map(_conformed, parts, space.spaces))
    if values[0].size != math.prod(space.shape):
        raise InputError(
            f"The log's observations have the shape {values.shape[1:]}, not {space.shape}."
        )
    return values.reshape(len(values), *space.shape).astype(space.dtype, copy=False)
