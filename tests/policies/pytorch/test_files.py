import pickle

import cloudpickle
import pytest
import torch

import rlgauge
from tests.checkpoints import Payload, save_normalizer
from tests.policies.models import actions_taken, assert_same_actions, by_hand, mlp
from tests.support import command

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
MODULE = mlp(3, 9, 1)


def exported(rows, dynamic=False):
    shapes = [{0: torch.export.Dim("rows")}] if dynamic else None
    return torch.export.export(MODULE, (torch.zeros(rows, 3),), dynamic_shapes=shapes)


LIVE = {
    "script": lambda: torch.jit.script(MODULE),
    "trace": lambda: torch.jit.trace(MODULE, torch.zeros(1, 3)),
    "program": lambda: exported(2, dynamic=True),
    "program of 1": lambda: exported(1),
    "program of 5": lambda: exported(5),
}
FILES = {
    "script.pt": lambda path: LIVE["script"]().save(path),
    "script.zip": lambda path: LIVE["trace"]().save(path),
    "program.pt2": lambda path: torch.export.save(exported(5), path),
    "whole.pth": lambda path: torch.save(MODULE, path),
    "legacy.pt": lambda path: torch.save(MODULE, path, _use_new_zipfile_serialization=False),
    "module.pkl": lambda path: path.write_bytes(pickle.dumps(MODULE)),
}


@pytest.fixture(scope="module")
def expected():
    return by_hand("Pendulum-v1", lambda: lambda o: MODULE(torch.tensor(o)).detach().numpy())


@pytest.mark.parametrize("kind", LIVE)
def test_compiled_forms_act_as_the_module_does(kind, expected):
    assert_same_actions(actions_taken(LIVE[kind](), "Pendulum-v1"), expected)


@pytest.mark.parametrize("name", FILES)
def test_files_act_as_the_module_does_but_only_under_trust(tmp_path, name, expected):
    FILES[name](path := tmp_path / name)
    with pytest.raises(rlgauge.InputError, match="runs code from the file.*`trust`"):
        rlgauge.evaluate(path, "Pendulum-v1")
    assert_same_actions(actions_taken(path, "Pendulum-v1", trust=True), expected)


@pytest.mark.slow
def test_what_cannot_be_pickled_still_reaches_a_worker():
    policies = {kind: LIVE[kind]() for kind in ("script", "program")}
    here, there = (rlgauge.evaluate(policies, "Pendulum-v1", episodes=2, workers=n) for n in (0, 1))
    assert here.episodes.equals(there.episodes)


def test_a_pickled_function_runs_and_resumes_by_its_content(tmp_path):
    (path := tmp_path / "policy.pkl").write_bytes(cloudpickle.dumps(lambda observation: 1))
    for _ in range(2):
        results = rlgauge.evaluate(
            path, "CartPole-v1", episodes=2, trust=True, out=tmp_path / "out"
        )
    assert results.policies == ["policy"]


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_bare_state_dict_says_what_to_do(tmp_path, trust, nested, zipped):
    state = {"epoch": 3, "model": MODULE.state_dict()} if nested else MODULE.state_dict()
    torch.save(state, path := tmp_path / "actor.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(rlgauge.InputError, match=r"actor.pt is a state dict.*file.py:make\(\)"):
        rlgauge.evaluate(path, "Pendulum-v1", trust=trust)


@pytest.mark.parametrize("save", [torch.save, lambda value, p: p.write_bytes(pickle.dumps(value))])
def test_no_pickle_runs_without_trust(tmp_path, save):
    save(Payload(tmp_path / "made"), tmp_path / "policy.pt")
    outcome = command("run", tmp_path / "policy.pt", "--env", "CartPole-v1")
    assert outcome.code == 2
    assert "set --trust" in outcome.err
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("a.pt", lambda p: p.write_bytes(b""), "it is empty"),
        ("a.pt", lambda p: p.write_text("weights"), "neither torch's nor a pickle"),
        ("a.pt", lambda p: (torch.save(MODULE, p), p.write_bytes(p.read_bytes()[:900])), "cut off"),
        ("a.pkl", lambda p: p.write_bytes(b"\x80\x04cnowhere\nActor\n)R."), "must be importable"),
        ("a.pkl", lambda p: save_normalizer(p, 0, 1), "is a VecNormalize.*`normalizer`"),
        ("a.safetensors", lambda p: p.write_bytes(bytes(9)), "is a state dict"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, write, expected):
    write(tmp_path / name)
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate(tmp_path / name, "Pendulum-v1", trust=True)
