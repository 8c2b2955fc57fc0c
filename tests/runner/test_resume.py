import json
import shutil

import gymnasium as gym
import pytest

import rlgauge
from tests import envs
from tests.support import ENVS, EXAMPLE, codes, column, message, needs_gymnasium_1


@pytest.fixture
def run(tmp_path):
    """Evaluates into one folder. Returns the results, and the seeds that had to be run.

    Among those is the first stored one of each cell, which verifies the rest.
    """
    log = tmp_path / "log"

    def run(policy="random", env=f"{ENVS}:PaysSeed", **options):
        log.unlink(missing_ok=True)
        kwargs = {"log": str(log), **options.pop("env_kwargs", {})}
        results = rlgauge.evaluate(policy, env, env_kwargs=kwargs, out=tmp_path / "out", **options)
        return results, sorted(envs.logged(log))

    return run


def test_only_what_is_missing_runs(run, tmp_path):
    first, ran = run(seeds=range(4))
    assert ran == [0, 1, 2, 3]
    again, ran = run(seeds=range(4), lanes=2, workers=1)
    assert (ran, again.episodes) == ([0], first.episodes)
    more, ran = run(seeds=range(6))
    assert (ran, more.returns.tolist()) == ([0, 4, 5], list(range(6)))
    _, ran = run(["random", f"{ENVS}:zero"], seeds=range(6))
    assert ran == [0, *range(6)]
    assert rlgauge.load(tmp_path / "out").episodes.num_rows == 12


def test_asking_for_less_reports_less_and_loses_nothing(run, tmp_path):
    run(["random", f"{ENVS}:zero"], episodes=6)
    fewer, ran = run(episodes=2)
    assert (len(ran), fewer.episodes.num_rows, fewer.policies) == (1, 2, ["random"])
    assert rlgauge.load(tmp_path / "out").episodes.num_rows == 12


def test_names_are_only_labels(run, tmp_path):
    run({"before": "random"}, episodes=3)
    results, ran = run({"after": "random", "twin": "random"}, episodes=3)
    assert (len(ran), column(results, "policy")) == (1, ["after"] * 3 + ["twin"] * 3)
    assert rlgauge.load(tmp_path / "out").episodes.equals(results.episodes)


def test_failed_episodes_run_again(run, tmp_path):
    options = {"env": f"{ENVS}:Faulty", "env_kwargs": {"once": str(tmp_path)}, "seeds": range(5)}
    with pytest.raises(rlgauge.EpisodeError):
        run(**options, lanes=5)
    assert rlgauge.load(tmp_path / "out").failed == 1
    results, ran = run(**options)
    assert (3 in ran, results.returns.tolist()) == (True, [3] * 5)
    assert rlgauge.load(tmp_path / "out").failed == 0


def test_ctrl_c_keeps_what_has_finished(run, tmp_path):
    kwargs = {"how": "interrupt", "bad": [10], "once": str(tmp_path)}
    options = {"env": f"{ENVS}:Faulty", "env_kwargs": kwargs, "seeds": range(24), "lanes": 1}
    with pytest.raises(KeyboardInterrupt):
        run(**options)
    assert rlgauge.load(tmp_path / "out").episodes.num_rows == 10
    assert run(**options)[1] == [0, *range(10, 24)]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"env_kwargs": {"length": 2}}, "its environment"),
        ({"gamma": 0.5}, "gamma"),
        ({"max_steps": 9}, "max_steps"),
        ({"metrics": "cost:sum"}, "metrics"),
        ({"wrappers": "gymnasium:Wrapper"}, "wrappers"),
        ({"policy_wrappers": "rlgauge.wrappers:TimeFeature"}, "policy random has changed"),
        ({"seed": 1}, "other seeds"),
        ({"seeds": [5, 6, 7]}, "other seeds"),
    ],
)
def test_changed_settings_are_refused_or_replaced_but_never_mixed(run, tmp_path, change, named):
    run(episodes=5)
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with pytest.raises(rlgauge.InputError, match=f"{named}.*`replace` to discard the 5 stored"):
        run(episodes=3, **change)
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    results, ran = run(episodes=3, replace=True, **change)
    assert len(ran) == 3
    assert rlgauge.load(tmp_path / "out").episodes.equals(results.episodes)


@pytest.mark.parametrize("file", ["ppo.zip", "vecnormalize.pkl"])
def test_changed_weights_or_side_files_are_not_taken_for_the_old_ones(tmp_path, file):
    agent = shutil.copytree(EXAMPLE.parent, tmp_path / "agent")
    options = {"env": "Acrobot-v1", "episodes": 2, "out": tmp_path / "out"}
    rlgauge.evaluate([agent, "random"], **options)
    agent = agent.rename(tmp_path / "moved")
    rlgauge.evaluate(agent, **options)
    with (agent / file).open("ab") as content:
        content.write(b" ")
    with pytest.raises(rlgauge.InputError, match="policy ppo has changed .its (file|normalizer)"):
        rlgauge.evaluate(agent, **options)
    rlgauge.evaluate(agent, **options, replace=True)
    assert rlgauge.load(tmp_path / "out").episodes.num_rows == 4


def test_edited_code_is_a_change(run, tmp_path):
    code = tmp_path / "mine.py"
    code.write_text("def policy(_): return 0")
    run(f"{code}:policy", episodes=2)
    code.write_text("def policy(_): return 1")
    with pytest.raises(rlgauge.InputError, match=r"has changed \(its code\)"):
        run(f"{code}:policy", episodes=2)


def test_an_object_in_memory_resumes_only_under_its_version(run):
    run(lambda _: 0, episodes=2)
    with pytest.raises(
        rlgauge.InputError, match="in memory, which resumes only under the same `version`"
    ):
        run(lambda _: 0, episodes=2)
    run(lambda _: 0, episodes=2, version="a", replace=True)
    assert len(run(lambda _: 0, episodes=2, version="a")[1]) == 1
    with pytest.raises(rlgauge.InputError, match="`version`"):
        run(lambda _: 0, episodes=2, version="b")


def test_changed_packages_warn(run, tmp_path):
    run(episodes=2)
    path = tmp_path / "out" / "run.json"
    manifest = json.loads(path.read_text())
    manifest["packages"]["numpy"] = "1.0"
    path.write_text(json.dumps(manifest))
    assert "numpy 1.0 became" in message(run(episodes=3)[0], "packages-changed")
    assert "packages-changed" in codes(run(episodes=4)[0])
    assert "packages-changed" not in codes(run(episodes=4, seed=1, replace=True)[0])


def test_objects_in_memory_that_share_a_version_are_not_taken_for_each_other(tmp_path):
    policies = [lambda _, n=n: n for n in (1, 2)]
    conditions = [lambda n=n: envs.PaysAction(n) for n in (1, 10)]
    for _ in range(2):
        results = rlgauge.evaluate(policies, conditions, episodes=1, version="a", out=tmp_path)
        assert column(results, "episode_return") == [1, 10, 2, 20]
    later = rlgauge.evaluate(
        {"new": lambda _: 3}, conditions, episodes=1, version="a", out=tmp_path
    )
    assert column(later, "episode_return") == [3, 30]


def test_copies_of_one_file_that_load_different_data_are_not_taken_for_each_other(tmp_path):
    for value in "12":
        (tmp_path / value).mkdir()
        (tmp_path / value / "agent.py").write_text("act = lambda _: int(__file__[-10])")
    policies = [f"{tmp_path / value}/agent.py:act" for value in "12"]
    assert column(rlgauge.evaluate(policies, envs.PaysAction, episodes=1), "episode_return") == [
        1,
        2,
    ]
    for name, policy in zip("12", policies, strict=True):
        results = rlgauge.evaluate(
            {name: policy}, f"{ENVS}:PaysAction", episodes=1, out=tmp_path / "out"
        )
        assert results.returns == [int(name)]


def test_weights_that_an_argument_names_are_part_of_the_identity(run, tmp_path):
    (tmp_path / "mine.py").write_text("def make(weights): return lambda _: 0")
    policy = f"{tmp_path}/mine.py:make(weights='{tmp_path}/w.npy')"
    (tmp_path / "w.npy").write_bytes(b"old")
    run(policy, episodes=1)
    (tmp_path / "w.npy").write_bytes(b"new")
    with pytest.raises(rlgauge.InputError, match="policy make has changed"):
        run(policy, episodes=1)


def test_a_new_condition_may_take_over_a_default_name(tmp_path):
    suite = {"policies": "random", "env": f"{ENVS}:PaysSeed(log='{tmp_path}/log')", "seeds": [5]}
    rlgauge.run(suite, conditions=[{"kwargs": {"length": 2}}], out=tmp_path / "out")
    rlgauge.run(suite, conditions=[{"kwargs": {"length": 2}}, {}], out=tmp_path / "out")
    stored = rlgauge.load(tmp_path / "out")
    assert (stored.conditions, column(stored, "episode_return")) == (
        ["PaysSeed length=2", "PaysSeed"],
        [10, 5],
    )
    assert envs.logged(tmp_path / "log") == [5, 5, 5]  # The second verifies the first.


@needs_gymnasium_1
def test_specs_that_differ_only_in_their_wrappers_are_different_conditions():
    clipped = gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5).spec
    results = rlgauge.evaluate(
        "random", [gym.spec("CartPole-v1"), clipped], episodes=1, max_steps=4
    )
    assert column(results, "episode_return") == [4, 2]
