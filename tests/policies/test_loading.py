import sys

import pytest

import rlgauge
from tests import envs
from tests.support import EXAMPLE, codes, zero

CODE = """
def one(observation):
    return 1

def make(value):
    return lambda observation: value

class Constant:
    def __init__(self, value=2):
        self.value = value

    def __call__(self, observation):
        return self.value

instance = Constant(3)
"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [("one", 1), ("Constant", 2), ("instance", 3), ("Constant(value=4)", 4), ("make(value=5)", 5)],
)
def test_code_in_a_file(tmp_path, name, expected):
    (tmp_path / "mine.py").write_text(CODE)
    results = rlgauge.evaluate(f"{tmp_path}/mine.py:{name}", envs.PaysAction, episodes=1)
    assert results.returns == [expected]


@pytest.mark.parametrize("source", [EXAMPLE, str(EXAMPLE), EXAMPLE.with_suffix(""), EXAMPLE.parent])
def test_a_checkpoint_by_its_path_with_or_without_suffix_or_by_its_folder(source):
    results = rlgauge.evaluate(source, "Acrobot-v1", episodes=3)
    assert results.policies == ["ppo"]
    assert results.returns.min() > -200


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "randon", "no file randon. Did you mean 'random'"),
        (lambda: EXAMPLE.with_name("pop.zip"), "Did you mean 'ppo.zip'"),
        (lambda: "x" * 5000, "There is no file"),
        (lambda: envs.__file__, r"envs\.py:policy"),
        (lambda: EXAMPLE.parents[1], "holds 0 checkpoints"),
        (lambda: 5, "is a int. Give a checkpoint's path"),
        (list, "at least one policy"),
        (lambda: lambda a, b: 0, "takes b besides the observation"),
        (lambda: "s3://bucket/model.zip", "No installed loader knows"),
    ],
)
def test_a_bad_policy_is_explained(make, expected):
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate(make(), envs.Count)


def test_a_wrapper_that_raises_or_returns_nothing_is_found_before_any_episode():
    with pytest.raises(rlgauge.InputError, match="Its wrappers raised TypeError.*'size'"):
        rlgauge.evaluate(zero, envs.Count, policy_wrappers="rlgauge.wrappers:PadObservation")
    with pytest.raises(rlgauge.InputError, match="must return the wrapped environment"):
        rlgauge.evaluate(zero, envs.Count, policy_wrappers=lambda env: None)


def test_a_normalizer_that_no_policy_can_use_is_warned_about():
    results = rlgauge.evaluate(
        "random", envs.Count, normalizer=EXAMPLE.with_name("vecnormalize.pkl")
    )
    assert "option-unused" in codes(results)


@pytest.mark.parametrize(
    ("source", "missing", "remedy"),
    [
        ("policy.pt", "torch", "pip install torch"),
        ("rllib", "ray", r"pip install 'rlgauge\[rllib\]'"),
        ("hf://org/repo", "huggingface_hub", "pip install huggingface-hub"),
    ],
)
def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch, source, missing, remedy):
    import torch

    monkeypatch.chdir(tmp_path)
    torch.save(torch.nn.Identity(), "policy.pt")
    (tmp_path / "rllib/learner_group/learner/rl_module").mkdir(parents=True)
    (tmp_path / "rllib/class_and_ctor_args.pkl").touch()
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(rlgauge.InputError, match=remedy):
        rlgauge.evaluate(source, envs.Count, trust=True)
