import csv

import pytest

import rlgauge
from tests.support import column, workers_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def model(frames=1):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    env = VecNormalize(make_vec_env("CartPole-v1", 4, seed=0))
    return PPO("MlpPolicy", VecFrameStack(env, frames) if frames > 1 else env, n_steps=32, seed=0)


def callback(**options):
    from rlgauge.integrations.sb3 import TrackerCallback

    return TrackerCallback("CartPole-v1", every=200, episodes=6, **options)


def test_training_ends_with_the_same_bits(tmp_path):
    plain = model().learn(512).policy.state_dict()
    for options in ({"out": tmp_path}, {"workers": 0, "actions": "sampled"}):
        tracked = model().learn(512, callback(**options)).policy.state_dict()
        assert all(tracked[name].equal(weights) for name, weights in plain.items())


@pytest.mark.parametrize("frames", [1, 3])
def test_rows_equal_those_of_the_checkpoints_and_are_logged_at_their_steps(frames, tmp_path):
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.logger import configure

    ours, learner = callback(out=tmp_path / "run", keep=3), model(frames)
    learner.set_logger(configure(str(tmp_path), ["csv"]))
    learner.learn(512, [ours, CheckpointCallback(50, str(tmp_path), save_vecnormalize=True)])
    history = rlgauge.load(tmp_path / "run")
    assert history.policies == ["step-200", "step-400", "step-512"]
    later = [(f"step-{s}", tmp_path / f"rl_model_{s}_steps.zip", frames) for s in (200, 400)]
    later += [(path.parent.name, path, None) for path in ours.tracker.kept]
    assert len(later) == 5
    for name, path, stack in later:
        again = rlgauge.evaluate({name: path}, "CartPole-v1", episodes=6, frame_stack=stack)
        assert again.episodes.equals(history.select(name).episodes.drop_columns("step"))
    with (tmp_path / "progress.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["eval/mean_reward"]]
    assert [(int(r["time/total_timesteps"]), float(r["eval/mean_reward"])) for r in rows] == list(
        zip(column(history, "step")[::6], [s.mean for s in history.summary], strict=True)
    )


def test_a_cleared_target_ends_training():
    assert model().learn(4096, callback(target=1, background=False)).num_timesteps == 200


def test_the_workers_end_when_training_raises():
    def broken(local, _):
        return 1 / (local["self"].num_timesteps - 300)

    from stable_baselines3.common.callbacks import ConvertCallback

    with pytest.raises(ZeroDivisionError), callback(background=False) as ours:
        model().learn(512, [ours, ConvertCallback(broken)])
    assert ([e.step for e in ours.tracker.evaluations], workers_of()) == ([200], [])
