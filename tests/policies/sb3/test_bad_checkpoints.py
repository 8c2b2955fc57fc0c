import io
import pickle
import shutil
import zipfile

import gymnasium as gym
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

import rlgauge
from tests import envs
from tests.checkpoints import Payload, new_model, pickled, rewrite, saved
from tests.policies.models import actions_taken, assert_same_actions, by_hand


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = new_model(PPO, gym.make("CartPole-v1"), policy_kwargs={"net_arch": [8]})
    return saved(model, tmp_path_factory.mktemp("original") / "model.zip")


@pytest.fixture
def path(original, tmp_path):
    shutil.copy(original, tmp_path)
    return tmp_path / original.name


def run(path, **options):
    return rlgauge.evaluate(path, "CartPole-v1", episodes=5, **options)


def torch_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def test_entries_that_no_longer_unpickle_do_not_matter(original, path, tmp_path):
    entries = {
        "lr_schedule": pickled(b"\x80\x04cgone.module\nschedule\n."),
        "clip_range": pickled(b"not a pickle"),
        "learning_rate": pickled(Payload(tmp_path / "made")),
    }
    rewrite(path, {"policy.optimizer.pth": b"junk"}, entries)
    assert run(path).returns.tolist() == run(original).returns.tolist()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "place", ["observation_space", "action_space", "inside a space", "weights"]
)
@pytest.mark.parametrize("trust", [False, True])
def test_spaces_or_weights_that_ask_for_code_are_refused(path, tmp_path, place, trust):
    payload = Payload(tmp_path / "made")
    if place == "weights":
        rewrite(path, {"policy.pth": torch_file({"action_net.weight": payload})})
    elif place == "inside a space":
        space = spaces.Discrete(2)
        space.extra = payload
        rewrite(path, entries={"action_space": pickled(space)})
    else:
        rewrite(path, entries={place: pickled(payload)})
    with pytest.raises(rlgauge.InputError, match=r"model\.zip: it asks to run \S*exec"):
        run(path, trust=trust)
    assert not (tmp_path / "made").exists()


def weights_of(path):
    return torch.load(io.BytesIO(zipfile.ZipFile(path).read("policy.pth")))


def with_weights(path, **changes):
    state = {k: v for k, v in (weights_of(path) | changes).items() if v is not None}
    rewrite(path, {"policy.pth": torch_file(state)})


DAMAGE = {
    "There is no file": lambda p: p.unlink(),
    "it is empty": lambda p: p.write_bytes(b""),
    "cut off": lambda p: p.write_bytes(p.read_bytes()[:5000]),
    "not a zip archive": lambda p: p.write_bytes(pickle.dumps({})),
    "Git LFS": lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "is a state dict": lambda p: p.write_bytes(torch_file({"w": torch.ones(1)})),
    "lacks the members": lambda p: rewrite(p, {"policy.pth": None}),
    "JSON is not valid": lambda p: rewrite(p, {"data": "{"}),
    "limit of 64 levels": lambda p: rewrite(p, {"data": "[" * 10**6}),
    "200 times its packed size": lambda p: rewrite(p, {"policy.pth": bytes(64 * 2**20)}),
    "does not record its policy_class": lambda p: rewrite(p, {"data": "[]"}),
    "does not record its action_space": lambda p: rewrite(p, entries={"action_space": 2}),
    "no pickle at all": lambda p: rewrite(p, {"policy.pth": b"junk"}),
    "weights lack action_net.weight": lambda p: with_weights(p, **{"action_net.weight": None}),
    "takes 9 inputs but gets 8": lambda p: with_weights(
        p, **{"action_net.weight": torch.ones(2, 9)}
    ),
    "2 outputs, and its actions need 3": lambda p: rewrite(
        p, entries={"action_space": pickled(spaces.Discrete(3))}
    ),
    "unknown layer, mlp_extractor.policy_net.1.weight": lambda p: with_weights(
        p, **{"mlp_extractor.policy_net.1.weight": torch.ones(8)}
    ),
}


@pytest.mark.parametrize("expected", DAMAGE)
def test_a_damaged_or_foreign_file_is_explained_and_nothing_is_written(path, tmp_path, expected):
    DAMAGE[expected](path)
    with pytest.raises(rlgauge.InputError, match=expected) as raised:
        run(path, out=tmp_path / "out")
    assert str(path) in str(raised.value)
    assert not (tmp_path / "out").exists()


def test_the_shared_layers_of_old_versions_come_first(original, path):
    layer = {f"mlp_extractor.policy_net.0.{n}": None for n in ("weight", "bias")}
    moved = {key.replace("policy_net", "shared_net"): weights_of(path)[key] for key in layer}
    with_weights(path, **layer, **moved)
    assert run(path).returns.tolist() == run(original).returns.tolist()


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class OwnPolicy(ActorCriticPolicy):
    pass


class ReLU(torch.nn.Tanh):
    """Not torch's, for all its name."""


@pytest.mark.parametrize(
    ("algorithm", "settings", "expected"),
    [
        (PPO, {"policy_kwargs": {"features_extractor_class": Doubling}}, "custom features"),
        (PPO, {"policy_kwargs": {"activation_fn": ReLU}}, "its activation"),
        (PPO, {"policy": OwnPolicy}, "policy class is custom"),
    ],
)
def test_custom_code_runs_through_sb3_and_only_under_trust(tmp_path, algorithm, settings, expected):
    model = new_model(algorithm, gym.make("CartPole-v1"), **settings)
    path = saved(model, tmp_path / "model.zip")
    with pytest.raises(rlgauge.InputError, match=f"{expected}.*`trust`"):
        run(path)
    expected = by_hand("CartPole-v1", lambda: lambda o: model.predict(o, deterministic=True)[0])
    assert_same_actions(actions_taken(path, "CartPole-v1", trust=True), expected)
    assert_same_actions(actions_taken(model, "CartPole-v1"), expected)


def test_spaces_that_do_not_fit_are_both_shown(original):
    expected = (
        r"observations are Box\(4,\), and the environment's are Box\(3,\); "
        r"its actions are Discrete\(2\), and the environment's are Box\(1,\)"
    )
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate(original, "Pendulum-v1")


def test_bounds_and_types_of_observations_need_not_match(original):
    def make():
        return envs.Shaped(spaces.Box(-1, 1, (4,), "float64"), spaces.Discrete(2))

    assert len(rlgauge.evaluate(original, make, episodes=2).returns) == 2
