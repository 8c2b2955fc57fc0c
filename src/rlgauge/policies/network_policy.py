"""Runs a network on batches, with each row's action independent of the others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Batching, Env, Space, Spaces
from rlgauge.policies.fit import misfit, other_bounds
from rlgauge.policies.network import Encoder, Floats, Network, encoded_width
from rlgauge.policies.onnx_graph import Session, build_graph
from rlgauge.policies.streams import draws

_PROBE_ROWS = 37
_PROBE_SIZES = (2, 3, 4, 5, 7, 12, 16, _PROBE_ROWS)


@dataclass(frozen=True, eq=False)
class NetworkAgent:
    """A network behind the wrappers that it was trained behind.

    Attributes:
        network: The network, less its layers, which `graph` holds.
        graph: The layers as an ONNX model.
        sampled: Whether actions are drawn rather than greedy.
        diverged: Whether any weight is not finite.
        wrappers: Its adapter, innermost first.
        advice: What to try when the observations do not fit.
    """

    network: Network
    graph: bytes = field(repr=False)
    sampled: bool
    diverged: bool
    wrappers: tuple[Callable[[Env], Env], ...] = ()
    advice: str = ""
    batching: Batching = "invariant"

    @classmethod
    def of(
        cls,
        network: Network,
        sampled: bool,
        wrappers: Sequence[Callable[[Env], Env]] = (),
        advice: str = "",
    ) -> Self:
        """Builds the graph here, so that no worker has to import the slow `onnx` package."""
        graph = build_graph(network, encoded_width(network.observation_space))
        shell = replace(network, trunk=(), center=(), spread=())
        return cls(shell, graph, sampled, not network.is_finite, tuple(wrappers), advice)

    def adapt(self, env: Env) -> Env:
        """Puts the environment behind the wrappers."""
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def check(self, spaces: Spaces) -> list[str]:
        """Requires the kinds and sizes that the network was trained on."""
        inputs = misfit("observations", self.network.observation_space, spaces.observation)
        outputs = misfit("actions", self.network.action_space, spaces.action)
        if inputs or outputs:
            advice = (not outputs and self.advice) or (
                "Check the environment's id and version, and give the policy any wrappers that it "
                "was trained behind (`policy_wrappers`)."
            )
            both = "; ".join(filter(None, [inputs, outputs]))
            raise InputError(f"{both[0].upper()}{both[1:]}. {advice}")
        return list(filter(None, [other_bounds(self.network.action_space, spaces.action)]))

    def build(self, spaces: Spaces) -> "NetworkPolicy":
        """Starts a session for the graph."""
        declared = spaces.observation
        return NetworkPolicy(self, self.network.observation_space if declared is None else declared)


class NetworkPolicy:
    """An episode's state is its stream of noise, if actions are sampled.

    Attributes:
        reads: The environment's observation space.
        batched: Whether this processor was seen to give a row the same bits in any batch. If not,
            rows are run one by one, which is slower and just as exact.
    """

    def __init__(self, agent: NetworkAgent, reads: Space) -> None:
        self.reads = reads
        self._agent = agent
        self._distribution = agent.network.distribution
        self._encode = Encoder(agent.network)
        self._session = Session(agent.graph)
        self.batched = agent.diverged or self._is_invariant()

    def start(self, seed: int) -> Iterator[Any] | None:
        """Returns the episode's noise."""
        return draws(seed, self._distribution.noise) if self._agent.sampled else None

    def act(self, observations: Any, states: Sequence[Any]) -> Any:
        """Returns an array of B actions."""
        inputs = self._encode(observations)
        # ReLU, argmax and clipping can each turn a NaN into a plausible action.
        if not np.isfinite(inputs).all():
            raise InputError("The observation is not finite, so there is no finite action")
        if self._agent.diverged:
            raise InputError("The policy's weights are not finite, so there is no finite action")
        if self.batched:
            outputs = self._session(inputs)
        else:
            outputs = list(
                map(np.concatenate, zip(*map(self._session, inputs[:, None]), strict=True))
            )
        for output in outputs:
            if not np.isfinite(output).all():
                raise InputError("The policy's action is not finite")
        noise = np.array(list(map(next, states))) if self._agent.sampled else None
        if self.batched:
            return self._choose(outputs, noise)
        rows = (slice(row, row + 1) for row in range(len(inputs)))
        actions = [self._choose([o[at] for o in outputs], _part(noise, at)) for at in rows]
        return np.concatenate(actions)

    def _choose(self, outputs: list[Floats], noise: Any) -> Any:
        if noise is None:
            return self._distribution.greedy(outputs[0])
        return self._distribution.sample(outputs[0], outputs[1] if outputs[1:] else None, noise)

    def _is_invariant(self) -> bool:
        """Compares rows run alone with the same rows in batches of several sizes."""
        generator = np.random.default_rng(0)
        width = encoded_width(self._agent.network.observation_space)
        inputs = generator.standard_normal((_PROBE_ROWS, width), dtype=np.float32)
        noise = self._distribution.noise(generator, _PROBE_ROWS) if self._agent.sampled else None

        def bits(rows: slice) -> list[list[bytes]]:
            outputs = self._session(inputs[rows])
            results = [*outputs, self._choose(outputs, _part(noise, rows))]
            return [[part.tobytes() for part in row] for row in zip(*results, strict=True)]

        with np.errstate(all="ignore"):
            alone = [bits(slice(row, row + 1))[0] for row in range(_PROBE_ROWS)]
            return all(bits(slice(-size, None)) == alone[-size:] for size in _PROBE_SIZES)


def _part(noise: Any, rows: slice) -> Any:
    return None if noise is None else noise[rows]
