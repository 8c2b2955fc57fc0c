"""From a checkpoint's weights to the network that its algorithm would run.

The layers are read from the weights, since `net_arch` has changed its meaning between versions.
"""

import math
import re
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from rlgauge.formats.arrays import number_of
from rlgauge.formats.files import FormatError
from rlgauge.formats.pickles import PickledName
from rlgauge.policies.loaders.sb3.checkpoint import Checkpoint
from rlgauge.policies.networks.description import (
    Activation,
    Clamp,
    Convolution,
    Dense,
    Flatten,
    Floats,
    Layer,
    Lstm,
    Network,
    SquareLayer,
    encoded_width,
    parts_of,
)
from rlgauge.policies.networks.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    EpsilonGreedy,
    Gaussian,
    Spread,
)
from rlgauge.policies.networks.onnx_graph import ACTIVATIONS
from rlgauge.policies.running.action_selection import choice_sizes

_CLASS = re.compile(r"(?:stable_baselines3|sb3_contrib)\.([\w.]+)\.policies\.\w+")
_STOCK_EXTRACTORS = [
    PickledName(f"stable_baselines3.common.{module}.{name}")
    for module in ("torch_layers", "policies")
    for name in ("FlattenExtractor", "CombinedExtractor", "NatureCNN")
]
#: NatureCNN's layers by their positions. The weights do not show their strides.
_STRIDES = {0: 4, 2: 2, 4: 1}
_EXTRACTOR_OWNERS = ("pi_", "actor.", "q_net.", "quantile_net.", "")
_LSTM_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_LOG_STD_RANGE = Clamp(-20, 2)
_SDE_EPSILON = 1e-6
_DEFAULT_CLIP_MEAN = 2.0


class UnsupportedError(FormatError):
    """A sound checkpoint of a kind that cannot be run without Stable-Baselines3."""


def family_of(checkpoint: Checkpoint) -> str:
    """Returns the package that defines the policy's class: "common" for PPO, "sac" and so on."""
    match = _CLASS.fullmatch(checkpoint.policy_class)
    if not match:
        named = f" ({checkpoint.policy_class})" if checkpoint.policy_class else ""
        raise UnsupportedError(f"its policy class is custom code{named}")
    if match[1] not in _BUILDERS:
        raise UnsupportedError(f"its policy, {match[0]}, is not one that is read as data")
    return match[1]


def is_deterministic(checkpoint: Checkpoint) -> bool:
    """Whether the algorithm has no distribution to sample from."""
    return re.search(r"\.(td3|ars)\.policies\.", checkpoint.policy_class) is not None


def is_maskable(checkpoint: Checkpoint) -> bool:
    """Whether the policy was trained with action masks."""
    return "maskable" in checkpoint.policy_class.lower()


def read_network(checkpoint: Checkpoint, sampled: bool) -> Network:
    """Returns the actor. What only sampling needs is read only if `sampled`."""
    build = _BUILDERS[family_of(checkpoint)]
    extractor = checkpoint.policy_kwargs.get("features_extractor_class", _STOCK_EXTRACTORS[0])
    if extractor not in _STOCK_EXTRACTORS:
        raise UnsupportedError("it has a custom features extractor")
    parts = parts_of(checkpoint.observation_space).values()
    if any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts):
        raise UnsupportedError("its observations are nested")
    network = build(_Reader(checkpoint, sampled))
    _check_widths(network)
    return network


class _Reader:
    def __init__(self, checkpoint: Checkpoint, sampled: bool) -> None:
        self.checkpoint = checkpoint
        self.weights = checkpoint.weights
        self.action_space = checkpoint.action_space
        self.sampled = sampled

    def flag(self, key: str, default: bool) -> bool:
        return bool(number_of(self.checkpoint.policy_kwargs.get(key, default)))

    def tensor(self, key: str) -> Floats:
        if key not in self.weights:
            raise FormatError(f"its weights lack {key}")
        with np.errstate(all="ignore"):
            return np.array(self.weights[key], np.float32)

    def dense(self, prefix: str) -> Dense:
        weight = self.tensor(f"{prefix}.weight")
        biased = f"{prefix}.bias" in self.weights
        bias = self.tensor(f"{prefix}.bias") if biased else np.zeros(weight.shape[:1], np.float32)
        if weight.ndim != 2 or bias.shape != weight.shape[:1] or not weight.size:
            raise FormatError(f"its layer {prefix} is not a linear one")
        return Dense(np.ascontiguousarray(weight.T), bias)

    def hidden(self, prefix: str, default_activation: str) -> list[Layer]:
        """Reads a Sequential of linear layers, each followed by the activation."""
        unread = {key for key in self.weights if key.startswith(f"{prefix}.")}
        layers: list[Layer] = []
        while (name := f"{prefix}.{len(layers)}") + ".weight" in unread:
            unread -= {f"{name}.weight", f"{name}.bias"}
            layers += [self.dense(name), self._activation(default_activation)]
        if unread:
            raise UnsupportedError(f"it has weights of an unknown layer, {min(unread)}")
        return layers

    def mlp(self, prefix: str) -> tuple[list[Layer], Dense]:
        """Reads a Sequential whose last linear layer has no activation."""
        layers = self.hidden(prefix, "ReLU")
        if not layers:
            raise FormatError(f"its weights lack {prefix}")
        *trunk, last, _ = layers
        assert isinstance(last, Dense)
        return trunk, last

    def extractors(self) -> dict[str | None, tuple[Layer, ...]]:
        """Reads the actor's NatureCNNs: one for a whole image, or one for each image of a Dict."""
        prefixes = (f"{owner}features_extractor." for owner in _EXTRACTOR_OWNERS)
        prefix = next((p for p in prefixes if any(k.startswith(p) for k in self.weights)), "?")
        unread = {key for key in self.weights if key.startswith(prefix)}
        extractors: dict[str | None, tuple[Layer, ...]] = {}
        for key in parts_of(self.checkpoint.observation_space):
            root = prefix if key is None else f"{prefix}extractors.{key}."
            if f"{root}cnn.0.weight" not in unread:
                continue
            layers: list[Layer] = []
            for at, stride in _STRIDES.items():
                weight, bias = (self.tensor(f"{root}cnn.{at}.{p}") for p in ("weight", "bias"))
                layers += [Convolution(weight, bias, stride), Activation("ReLU")]
            extractors[key] = (*layers, Flatten(), self.dense(f"{root}linear.0"), layers[-1])
            names = [*(f"cnn.{at}" for at in _STRIDES), "linear.0"]
            unread -= {f"{root}{name}.{part}" for name in names for part in ("weight", "bias")}
        if unread:
            raise UnsupportedError(f"it has weights of an unknown layer, {min(unread)}")
        return extractors

    def lstm(self) -> list[Layer]:
        """Reads the layers of the actor's LSTM, if it has one."""
        unread = {key for key in self.weights if key.startswith("lstm_actor.")}
        layers: list[Layer] = []
        while f"lstm_actor.weight_ih_l{len(layers)}" in unread:
            keys = [f"lstm_actor.{part}_l{len(layers)}" for part in _LSTM_PARTS]
            inputs, outputs, *biases = (self.tensor(key) for key in keys if key in unread)
            rows = inputs.shape[:1]
            is_sound = inputs.ndim == 2 and outputs.shape == (*rows, rows[0] // 4)
            if not (is_sound and all(bias.shape == rows for bias in biases)):
                raise UnsupportedError("its LSTM is not a plain one")
            weight = np.concatenate([inputs.T, outputs.T])
            layers.append(Lstm(Dense(weight, sum(biases, np.zeros(rows, np.float32)))))
            unread -= set(keys)
        if unread:
            raise UnsupportedError(f"it has weights of an unknown layer, {min(unread)}")
        return layers

    def _activation(self, default: str) -> Activation:
        given = self.checkpoint.policy_kwargs.get("activation_fn")
        if given is None:
            return Activation(default)
        path = given.path if isinstance(given, PickledName) else "a function"
        name = path.rpartition(".")[2]
        if not (path.startswith("torch.nn.") and name in ACTIVATIONS):
            raise UnsupportedError(f"its activation, {path}, is not one of torch.nn's common ones")
        return Activation(name)

    def gaussian(self, squashed: bool, spread: Spread = "none") -> Gaussian:
        space = self.action_space
        if not isinstance(space, spaces.Box):
            raise FormatError(f"its algorithm cannot act in {space}")
        if squashed and not space.is_bounded():
            raise FormatError("its actions are squashed into bounds that are not finite")
        dtype = np.result_type(space.dtype, np.float32)
        return Gaussian(space.low.astype(dtype), space.high.astype(dtype), squashed, spread)

    def epsilon_greedy(self, epsilon: float) -> EpsilonGreedy:
        if not isinstance(self.action_space, spaces.Discrete):
            raise FormatError(f"its algorithm cannot act in {self.action_space}")
        return EpsilonGreedy((int(self.action_space.n),), epsilon=epsilon)

    def exploration_rate(self) -> float:
        return number_of(self.checkpoint.entry("exploration_rate") or 0) if self.sampled else 0.0

    def sde_variance(self, key: str) -> list[Layer]:
        """The variance under gSDE: latent^2 @ std^2 + epsilon (Raffin et al., arXiv 2005.05719)."""
        if not self.sampled:
            return []
        if any("sde_features_extractor." in name for name in self.weights):
            raise UnsupportedError("its noise has a network of its own, so it can only be greedy")
        log_std, count = self.tensor(key), encoded_width(self.action_space)
        if log_std.ndim != 2 or log_std.shape[1] not in (1, count):
            raise FormatError(f"its {key} has the shape {log_std.shape}")
        with np.errstate(all="ignore"):
            std = np.exp(log_std)
            if self.flag("use_expln", False):
                std = np.where(log_std > 0, np.log1p(log_std + _SDE_EPSILON) + 1, std)
            weight = np.broadcast_to(std**2, (len(std), count)).astype(np.float32)
        return [SquareLayer(), Dense(weight, np.full(count, _SDE_EPSILON, np.float32))]

    def network(
        self,
        trunk: list[Layer],
        center: list[Layer],
        distribution: Distribution,
        spread: list[Layer] | None = None,
    ) -> Network:
        return Network(
            self.checkpoint.observation_space,
            self.action_space,
            tuple(trunk),
            tuple(center),
            tuple(spread if spread and self.sampled else ()),
            distribution,
            scales_images=self.flag("normalize_images", True),
            extractors=self.extractors(),
        )


def _actor_critic(read: _Reader) -> Network:
    """A2C, PPO, TRPO, RecurrentPPO and MaskablePPO."""
    trunk = read.lstm() + read.hidden(
        "mlp_extractor.shared_net", "Tanh"
    )  # Only before version 1.8.
    trunk += read.hidden("mlp_extractor.policy_net", "Tanh")
    action_net = read.dense("action_net")
    center: list[Layer] = [action_net]
    space = read.action_space
    if isinstance(space, spaces.MultiBinary) and not is_maskable(read.checkpoint):
        return read.network(trunk, center, Bernoulli(space.shape))
    if sizes := choice_sizes(space):
        return read.network(trunk, center, Categorical(tuple(sizes), space.shape or ()))
    squashed, log_std = read.flag("squash_output", False), read.tensor("log_std")
    if log_std.ndim == 2:
        spread = read.sde_variance("log_std")
        return read.network(trunk, center, read.gaussian(squashed, "variance"), spread)
    if squashed:
        raise UnsupportedError("it rescales its actions without squashing them")
    if log_std.shape != (encoded_width(space),):
        raise FormatError(f"its log_std has the shape {log_std.shape}")
    # A layer with no weights gives the same log deviation in every state.
    constant = Dense(np.zeros((len(action_net.weight), len(log_std)), np.float32), log_std)
    return read.network(trunk, center, read.gaussian(False, "log"), [constant])


def _soft_actor(read: _Reader) -> Network:
    """SAC and TQC."""
    trunk = read.hidden("actor.latent_pi", "ReLU")
    if "actor.log_std" not in read.weights:
        spread: list[Layer] = [read.dense("actor.log_std"), _LOG_STD_RANGE]
        return read.network(trunk, [read.dense("actor.mu")], read.gaussian(True, "log"), spread)
    center: list[Layer]
    if "actor.mu.0.weight" in read.weights:  # A Sequential, whose second layer is the clamp.
        limit = number_of(read.checkpoint.policy_kwargs.get("clip_mean", _DEFAULT_CLIP_MEAN))
        center = [read.dense("actor.mu.0"), Clamp(-limit, limit)]
    else:
        center = [read.dense("actor.mu")]
    spread = read.sde_variance("actor.log_std")
    return read.network(trunk, center, read.gaussian(True, "variance"), spread)


def _deterministic_actor(read: _Reader) -> Network:
    """DDPG and TD3."""
    trunk, last = read.mlp("actor.mu")
    return read.network(trunk, [last], read.gaussian(True))


def _q_network(read: _Reader) -> Network:
    """DQN."""
    trunk, last = read.mlp("q_net.q_net")
    return read.network(trunk, [last], read.epsilon_greedy(read.exploration_rate()))


def _quantile_network(read: _Reader) -> Network:
    """QR-DQN. The mean over quantiles is linear, so it is folded into the last layer."""
    trunk, last = read.mlp("quantile_net.quantile_net")
    distribution = read.epsilon_greedy(read.exploration_rate())
    if len(last.bias) % (count := distribution.sizes[0]):
        raise FormatError("its quantiles do not match its actions")
    with np.errstate(all="ignore"):
        weight, bias = (
            part.reshape(*part.shape[:-1], -1, count).mean(axis=-2, dtype=np.float64)
            for part in (last.weight, last.bias)
        )
    mean = Dense(weight.astype(np.float32), bias.astype(np.float32))
    return read.network(trunk, [mean], distribution)


def _random_search(read: _Reader) -> Network:
    """ARS."""
    bare = "action_net.weight" in read.weights  # Early linear policies had no Sequential.
    trunk, last = ([], read.dense("action_net")) if bare else read.mlp("action_net")
    if isinstance(read.action_space, spaces.Discrete):
        return read.network(trunk, [last], read.epsilon_greedy(0.0))
    squashed = read.flag("squash_output", "Linear" not in read.checkpoint.policy_class)
    return read.network(trunk, [last], read.gaussian(squashed))


_BUILDERS: dict[str, Callable[[_Reader], Network]] = {
    "common": _actor_critic,
    "common.maskable": _actor_critic,
    "common.recurrent": _actor_critic,
    "ppo": _actor_critic,
    "sac": _soft_actor,
    "tqc": _soft_actor,
    "td3": _deterministic_actor,
    "dqn": _q_network,
    "qrdqn": _quantile_network,
    "ars": _random_search,
}


def _check_widths(network: Network) -> None:
    def follow(shape: tuple[int, ...], layers: tuple[Layer, ...]) -> int:
        for layer in layers:
            shape = _shape_after(layer, shape)
        return math.prod(shape)

    features = sum(
        follow(part.shape or (), network.extractors[key])
        if key in network.extractors
        else encoded_width(part)
        for key, part in parts_of(network.observation_space).items()
    )
    latent = follow((features,), network.trunk)
    wanted = sum(getattr(network.distribution, "sizes", [encoded_width(network.action_space)]))
    for head in filter(None, [network.center, network.spread]):
        if (width := follow((latent,), head)) != wanted:
            raise FormatError(f"its network has {width} outputs, and its actions need {wanted}")


def _shape_after(layer: Layer, shape: tuple[int, ...]) -> tuple[int, ...]:
    match layer:
        case Dense(weight, bias):
            if (len(weight),) != shape:
                raise FormatError(f"a layer takes {len(weight)} inputs but gets {shape[0]}")
            return bias.shape
        case Lstm(gates):
            _shape_after(gates, (shape[0] + layer.size,))
            return (layer.size,)
        case Convolution(weight, bias, stride):
            fits = (
                weight.ndim == 4 and len(shape) == 3 and weight.shape[:2] == (bias.size, shape[0])
            )
            rest = [side - size for side, size in zip(shape[1:], weight.shape[2:], strict=False)]
            if not (fits and bias.ndim == 1 and weight.size and min(rest) >= 0):
                raise FormatError(f"a convolution of the shape {weight.shape} gets {shape}")
            return (len(bias), *(side // stride + 1 for side in rest))
        case Flatten():
            return (math.prod(shape),)
    return shape
