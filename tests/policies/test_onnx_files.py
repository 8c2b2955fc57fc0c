import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlgauge
from tests import envs
from tests.checkpoints import WIDE
from tests.policies.models import (
    Masked,
    actions_taken,
    assert_same_actions,
    assert_same_bits,
    by_hand,
    mlp,
)
from tests.support import codes

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def export(tmp_path):
    def export(module, inputs, outputs=("y",), open_axes=None):
        """`open_axes` gives the axis of rows for each input. Without it the shapes are fixed."""
        axes = open_axes and {
            name: {axis: "B"} for name, axis in zip(inputs, open_axes, strict=True)
        }
        names = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": axes}
        path = tmp_path / "policy.onnx"
        torch.onnx.export(module.eval(), tuple(inputs.values()), path, dynamo=False, **names)
        return path

    return export


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 3), [0]), ((1, 3), None), ((5, 3), None), ((3,), None)]
)
def test_an_open_or_fixed_batch_or_none(export, shape, axes):
    module = mlp(3, 9, 1)
    expected = by_hand("Pendulum-v1", lambda: lambda o: module(torch.tensor(o)).detach().numpy())
    path = export(module, {"x": torch.zeros(shape)}, open_axes=axes)
    assert_same_actions(actions_taken(path, "Pendulum-v1"), expected)


@pytest.mark.slow
def test_the_first_promise_with_weights_in_a_file_beside_it(tmp_path):
    module = nn.Sequential(mlp(17, 67, 33, activation=nn.GELU), nn.Softplus(), nn.Linear(33, 6))
    shapes = [{0: torch.export.Dim("rows")}]
    torch.onnx.export(
        module.eval(), (torch.zeros(2, 17),), path := tmp_path / "a.onnx", dynamic_shapes=shapes
    )
    results = assert_same_bits(path, "HalfCheetah-v4", max_steps=150)
    assert results.summary[0].reproducibility == "reproducible"
    path.with_suffix(".onnx.data").unlink()
    with pytest.raises(rlgauge.InputError, match="its .data file beside it"):
        rlgauge.evaluate(path, "HalfCheetah-v4")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = nn.LSTM(3, 5, num_layers=2), nn.Linear(5, 1)

    def forward(self, observation, h, c):
        output, (h, c) = self.lstm(observation[None], (h, c))
        return 3 * self.head(output[0]), h, c


@pytest.mark.parametrize("axes", [[0, 1, 1], None])
@pytest.mark.parametrize(("given", "returned"), [("h_in c_in", "h_out c_out"), ("p q", "r s")])
def test_recurrent_state_is_carried_within_an_episode_only(export, axes, given, returned):
    module, zeros = Recurrent(), torch.zeros(2, 1, 5)

    def actor():
        memory = [zeros, zeros]

        def act(observation):
            action, *memory[:] = module(torch.tensor(observation)[None], *memory)
            return action[0].detach().numpy()

        return act

    inputs = {"obs": torch.zeros(1, 3)} | {name: zeros.clone() for name in given.split()}
    path = export(module, inputs, ["y", *returned.split()], axes)
    assert_same_actions(actions_taken(path, "Pendulum-v1"), by_hand("Pendulum-v1", actor))


class Crossed(nn.Module):
    """Its outputs are in another order than its inputs, and the action comes last."""

    def forward(self, count, obs, spare, episode_start):
        return spare + 100, count + 1, count + 1 + 0 * obs + 10 * episode_start[:, None]


def test_memories_are_paired_by_name_and_the_first_step_is_flagged(export):
    inputs = {name: torch.zeros(2, 1) for name in ("count", "obs", "spare")}
    inputs["episode_start"] = torch.zeros(2)
    path = export(Crossed(), inputs, ["next_spare", "next_count", "action"], [0] * 4)
    results = rlgauge.evaluate(path, lambda: envs.PaysAction(2, 3, WIDE), seeds=[0, 1])
    assert results.returns.tolist() == [13, 16]


class TwoParts(nn.Module):
    def forward(self, speed, image):
        return image[:, 0, 1, 2:3].float() / 10 - speed


def test_dict_inputs_go_by_name_with_images_turned_and_typed_as_declared(export):
    space = spaces.Dict(image=spaces.Box(0, 255, (4, 6, 3), np.uint8), speed=spaces.Box(0, 1, (1,)))
    inputs = {"speed": torch.zeros(2, 1), "image": torch.zeros(2, 3, 4, 6, dtype=torch.uint8)}
    path, env = (
        export(TwoParts(), inputs, open_axes=[0, 0]),
        lambda: envs.Shaped(copy.deepcopy(space), WIDE),
    )
    expected = by_hand(env, lambda: lambda o: np.float32(o["image"][1, 2, 0] / 10 - o["speed"]))
    assert_same_actions(actions_taken(path, env), expected)

    path = export(TwoParts(), {"v": inputs["speed"], "pixels": inputs["image"]}, open_axes=[0, 0])
    with pytest.raises(
        rlgauge.InputError, match="inputs 'v' and 'pixels'.*has 'image' and 'speed'"
    ):
        rlgauge.evaluate(path, env)


class OwnMasking(nn.Module):
    def forward(self, obs, action_masks):
        return (torch.tensor([9.0, 1, 0]) + obs - 100 * (1 - action_masks)).argmax(1)


@pytest.mark.parametrize("where", ["method", "info", "observation"])
def test_masks_apply_to_logits_or_go_to_an_input_of_that_name(export, where):
    linear, x = nn.Linear(1, 3), torch.zeros(2, 1)
    linear.bias.data = torch.tensor([9.0, 1, 0])
    for module, inputs in [
        (linear, {"x": x}),
        (OwnMasking(), {"x": x, "action_masks": torch.ones(2, 3)}),
    ]:
        path = export(module, inputs, open_axes=[0] * len(inputs))
        assert rlgauge.evaluate(path, lambda: Masked(where), episodes=2).returns.tolist() == [2, 2]


class Noisy(nn.Module):
    def forward(self, x):
        return x[:, :1] + torch.randn_like(x[:, :1])


def test_a_graph_that_draws_by_itself_is_marked(export):
    path = export(Noisy(), {"x": torch.zeros(2, 3)}, open_axes=[0])
    assert "not-reproducible" in codes(rlgauge.evaluate(path, "Pendulum-v1", episodes=2))


def test_bad_files_and_misfits_are_explained(export):
    path = export(mlp(4, 3), {"x": torch.zeros(2, 4)}, open_axes=[0])
    with pytest.raises(rlgauge.InputError, match=r"shape \(32, 3\).*logits of the shape \(32, 2\)"):
        rlgauge.evaluate(path, "CartPole-v1")
    with pytest.raises(rlgauge.InputError, match=r"(?s)Box\(3,\) observations.*Expected: 4"):
        rlgauge.evaluate(path, "Pendulum-v1")
    with pytest.raises(rlgauge.InputError, match="onnxruntime-gpu"):
        rlgauge.evaluate(path, "CartPole-v1", device="mps")
    for content in (b"", b"junk", path.read_bytes()[:-40]):
        path.write_bytes(content)
        with pytest.raises(rlgauge.InputError, match="policy.onnx: it is no model that runs"):
            rlgauge.evaluate(path, "CartPole-v1")
