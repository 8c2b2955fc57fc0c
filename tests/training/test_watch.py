import os
import shutil
import signal

import pytest

import rlgauge
from rlgauge.cli.console import complain
from rlgauge.training.watching import CheckpointWatcher, step_in
from tests.support import EXAMPLE, codes, column, finish, message, start, wait_until

NORMALIZER = next(EXAMPLE.parent.rglob("*normalize.pkl"))


def write(folder, step, whole=True, normalizer=True):
    content = EXAMPLE.read_bytes()
    files = {f"m_{step}_steps.zip": content if whole else content[:999]}
    files |= {f"m_vecnormalize_{step}_steps.pkl": NORMALIZER.read_bytes()} if normalizer else {}
    for name, content in files.items():
        (folder / name).write_bytes(content)
        os.utime(folder / name, (1e9, 1e9))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("rl_model_20000_steps", 20_000),
        ("seed3-step=1500-reward=88", 1500),
        ("CartPole-v1_1.5M", 1_500_000),
        ("checkpoint_000012", 12),
        ("ppo_100k_seed", 100_000),
        ("7_model", 7),
        ("CartPole-v1", None),
        ("a2c_final", None),
        ("td3", None),
        ("td3_5000", 5000),
        ("model500", 500),
        ("model.500", 500),
        ("ppo_100_000", 100_000),
        ("ppo_1e6", 1_000_000),
        ("ppo_4000_seed3", 4000),
        ("ppo_4000_seed_3", 4000),
        ("ppo_4000_reward_25.3", 4000),
        ("ppo_1000_steps_2", 1000),
    ],
)
def test_the_step_is_read_from_the_name(name, step):
    assert step_in(name) == step


def test_it_waits_until_each_is_whole_and_has_its_side_files(tmp_path, capsys):
    with rlgauge.Tracker("Acrobot-v1", episodes=2, workers=0) as tracker:
        watcher = CheckpointWatcher(tmp_path, None, tracker, complain)

        def steps():
            watcher.look()
            return [evaluation.step for evaluation in tracker.evaluations]

        write(tmp_path, 10)
        write(tmp_path, 20, whole=False)
        write(tmp_path, 30, normalizer=False)
        write(tmp_path, 40, whole=False)
        assert steps() == [10]
        assert "Waiting for m_30_steps.zip" in capsys.readouterr().err
        write(tmp_path, 20)
        write(tmp_path, 30)
        assert steps() == steps() == [10, 20, 30]
        (tmp_path / "m_40_steps.zip").unlink()
        watcher.follow(0, 0)
    assert "m_40_steps.zip was not evaluated. It was deleted" in message(
        tracker, "checkpoint-skipped"
    )


def test_the_command_resumes_and_keeps_a_checkpoint_that_is_deleted(tmp_path, cli):
    watch = ["watch", tmp_path, "--env", "Acrobot-v1", "--episodes", 3, "--idle", 0, "--workers", 0]
    assert "No checkpoint" in cli(*watch).err
    write(tmp_path, 10)
    shutil.copy(EXAMPLE, tmp_path / "best_model.zip")
    assert "step 10: mean" in cli(*watch).err
    write(tmp_path, 20)
    again = cli(*watch, "--json", "--interval", 0)
    assert ("step 10:" in again.err, "step 20:" in again.err, again.code) == (False, True, 0)
    assert [row["policy"] for row in again.json["summary"]] == ["step-10", "step-20"]
    assert "checkpoint-skipped" in codes(history := rlgauge.load(tmp_path / "rlgauge"))
    kept = rlgauge.evaluate(tmp_path / "rlgauge/snapshots/step-20", "Acrobot-v1", episodes=3)
    assert column(kept, "fingerprint") == column(history.select("step-20"), "fingerprint")


@pytest.mark.slow
def test_it_follows_a_training_until_interrupted(tmp_path):
    lines = tmp_path / "curve.jsonl"
    process = start("watch", tmp_path, "--env", "Acrobot-v1", "--episodes", 2, "--sink", lines)
    for count in (1, 2):
        write(tmp_path, count)
        wait_until(lambda count=count: lines.exists() and lines.read_text().count("\n") == count)
    process.send_signal(signal.SIGINT)
    outcome = finish(process)
    assert (outcome.code, "step-2" in outcome.out) == (130, True)
