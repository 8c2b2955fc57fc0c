import base64
import gzip
import json
import pickle
import re
from contextlib import closing

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlgauge
from rlgauge.offline.logs.log import Log
from rlgauge.offline.logs.sources import read_batches
from tests.offline.logs import lake_log, lake_policy, on_lake, shared, values
from tests.support import codes, message


def rows():
    return pa.table(lake_log()).to_pylist()


def as_csv(records, delimiter=",", spell=str):
    lines = [list(records[0]), *([spell(value) for value in row.values()] for row in records)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def written(path, text, encoding="utf-8"):
    path.write_text(text, encoding, newline="")
    return path


@pytest.fixture(scope="module")
def clean():
    return on_lake(lake_log()).to_dict()


def european(value):
    return str(value).upper().replace(".", ",")


SAVED = {
    "plain": lambda r: as_csv(r),
    "flags as numbers": lambda r: as_csv(r, spell=lambda v: str(v * 1)),
    "european": lambda r: as_csv(r, ";", european),
    "title": lambda r: "Runs of March\n\n" + as_csv(r),
    "title with commas": lambda r: "Runs of March" + "," * 8 + "\n" + as_csv(r),
    "excel": lambda r: "\ufeff" + as_csv(r, ";", european).replace("\n", "\r\n") + ";" * 8 + "\r\n",
    "shuffled": lambda r: as_csv(list(np.random.default_rng(0).permutation(r))),
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_however_it_was_saved(form, clean, tmp_path):
    assert on_lake(written(tmp_path / "log.csv", SAVED[form](rows()))).to_dict() == clean


def test_a_compressed_log_with_an_odd_column_that_is_not_needed(clean, tmp_path):
    records = [row | {"note": "slow" if at % 2 else at} for at, row in enumerate(rows())]
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(as_csv(records).encode()))
    assert on_lake(tmp_path / "log.csv.gz").to_dict() == on_lake(tmp_path).to_dict() == clean


def test_episodes_split_over_files(clean, tmp_path):
    for part in range(3):
        pq.write_table(pa.Table.from_pylist(rows()[part::3]), tmp_path / f"{part}.parquet")
    for given in (tmp_path, tmp_path / "*.parquet", sorted(tmp_path.iterdir())):
        assert on_lake(given).to_dict() == clean


def test_json_lines_and_tables_in_memory(clean, tmp_path):
    import pandas as pd

    lines = written(tmp_path / "log.jsonl", "\n".join(map(json.dumps, rows())))
    for given in (lines, rows(), pa.table(lake_log()), pd.DataFrame(lake_log())):
        assert on_lake(given).to_dict() == clean


def test_other_names_and_logarithms(clean):
    log = lake_log()
    log["Payoff"], log["Log Prob"] = log.pop("reward"), np.log(log.pop("action_prob"))
    assert on_lake(log, columns={"reward": "Payoff"}).to_dict() == clean
    with pytest.raises(rlgauge.InputError, match="no reward column"):
        on_lake(log)
    with pytest.raises(rlgauge.InputError, match=r"no column 'Payof'.*Payoff"):
        on_lake(log, columns={"reward": "Payof"})


def test_a_column_of_versions_is_not_several_agents(clean):
    log = lake_log()
    assert on_lake(log | {"policy_id": log["episode_id"] % 2}).to_dict() == clean
    assert (
        on_lake(log | {"agent": log["episode_id"] % 2}, columns={"agent": None}).to_dict() == clean
    )


def test_observations_over_several_columns():
    log = {"episode": [0], "action": [0], "obs.at.1": [2.0], "obs.at.0": [1.0], "obs.k": [3.0]}
    with closing(Log(read_batches(log), {})) as read:
        np.testing.assert_equal(next(iter(read)).observations, {"at": [[1, 2]], "k": [3]})
    with closing(Log(read_batches(log), {"observation": "obs.k,obs.at.0"})) as read:
        np.testing.assert_equal(next(iter(read)).observations, [[3, 1]])


def test_an_order_that_nothing_confirms_is_doubted():
    log = {name: lake_log()[name] for name in ("episode_id", "obs", "action", "reward")}
    assert "order-assumed" not in codes(on_lake(log))
    order = np.random.default_rng(0).permutation(len(log["obs"]))
    assert "order-assumed" in codes(on_lake({name: part[order] for name, part in log.items()}))


def changed(**cells):
    return lambda records: records[2].update(cells)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (changed(action_prob=0), r"line 4, the probability is 0"),
        (changed(action_prob=1.5), r"line 4, the probability is 1\.5"),
        (changed(reward=""), r"line 4.*reward is empty"),
        (changed(reward="lots"), r"line 4.*lots"),
        (changed(reward="inf"), r"line 4.*inf"),
        (changed(action=4), r"step 2 of episode 0, the action 4 is outside"),
        (changed(obs=16), r"step 2 of episode 0, the observation 16 is outside"),
        (changed(terminated=True), r"Episode 0 goes on after it has ended"),
        (lambda records: records.pop(2), r"Episode 0 lacks step 2"),
        (lambda records: records.pop(0), r"Episode 0 lacks step 0"),
        (lambda records: records.append(records[2]), r"Episode 0 has step 2 twice"),
        (lambda records: [row.pop("action") for row in records], r"no action column"),
    ],
)
def test_a_bad_row_is_named(spoil, said, tmp_path):
    spoil(records := rows())
    with pytest.raises(rlgauge.InputError, match=said):
        on_lake(written(tmp_path / "log.csv", as_csv(records)))


def test_probabilities_and_their_logarithms_are_not_taken_for_each_other():
    log = lake_log()
    with pytest.raises(rlgauge.InputError, match="If these are logarithms"):
        on_lake(log | {"action_prob": np.log(log["action_prob"])})
    with pytest.raises(rlgauge.InputError, match="If these are probabilities"):
        on_lake(log | {"action_logp": log["action_prob"]})


def test_an_unfinished_last_episode_is_truncated(clean):
    results = on_lake(rows()[:-1])
    assert results.log.truncated == clean["log"]["truncated"] + 1
    assert "1 episode (59)" in message(results, "unfinished-episodes")


def test_many_unfinished_episodes_are_counted():
    start = {"obs": 0, "action": 0, "reward": 0.0, "action_prob": 0.5, "truncated": False}
    results = on_lake([start | {"episode": at, "terminated": at >= 10} for at in range(12)])
    assert re.match(r"10 episodes \(.* and 7 more\)", message(results, "unfinished-episodes"))


@pytest.mark.parametrize("name", ["log.parquet", "log.csv", "log.jsonl", "log.hdf5"])
@pytest.mark.parametrize("content", [b"", b"\x89HDF\0\1", b"PAR1\xff\0", b"obs,action\n"])
def test_a_file_that_is_no_log(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(rlgauge.InputError):
        on_lake(tmp_path / name)


def test_d4rl(clean, tmp_path):
    import h5py

    log = lake_log()
    names = {"observations": "obs", "next_observations": "next_obs", "actions": "action"}
    names |= {"rewards": "reward", "terminals": "terminated", "timeouts": "truncated"}
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        for theirs, ours in names.items():
            file[theirs] = log[ours]
        file["infos/action_log_probs"] = np.log(log["action_prob"])
        file["metadata/algorithm"] = "SAC"
    assert on_lake(tmp_path / "log.hdf5").to_dict() == clean


def test_an_array_that_was_never_filled_is_not_read(tmp_path):
    import h5py

    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        for name in ("observations", "actions", "rewards"):
            file.create_dataset(name, (10**10,), "i8", chunks=True)[:3] = 1
    with pytest.raises(rlgauge.InputError, match=r"actions has the shape \(10000000000,\), but"):
        on_lake(tmp_path / "log.hdf5")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["hdf5", "arrow", "parquet"])
def test_what_minari_collects(form, tmp_path, monkeypatch):
    import minari

    class Tells(gym.Wrapper):
        def reset(self, **arguments):
            self.state = self.env.reset(**arguments)[0]
            return self.state, {"action_prob": 1.0}

        def step(self, action):
            chance = lake_policy(0.2)[self.state, action]
            self.state, *rest, _ = self.env.step(action)
            return self.state, *rest, {"action_prob": chance}

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(
        Tells(gym.make("FrozenLake-v1")), record_infos=True, data_format=form
    )
    rng, records = np.random.default_rng(0), []
    for episode in range(12):
        state, done = env.reset(seed=episode)[0], False
        while not done:
            row = {"episode": episode, "s": state, "a": rng.choice(4, p=lake_policy(0.2)[state])}
            state, row["r"], terminated, truncated, info = env.step(row["a"])
            records.append(row | info | {"r": float(row["r"])})
            done = terminated or truncated
    dataset = env.create_dataset("lake-v0")
    expected = values(on_lake(records, methods=["is", "wpdis"]))
    assert expected["is"] > 0
    for given in (tmp_path / "lake-v0", dataset):
        assert values(on_lake(given, methods=["is", "wpdis"])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("folder", "returns", "truncated"),
    [
        ("episodes_parquet", [8, 15, 19, 22], 0),
        ("episodes_parquet_pendulum", [-1437.815], 1),
        ("episodes_parquet_greedy", [8, 10], 0),
        ("episodes_parquet_fragments_dups", [80], 1),
    ],
)
def test_rllibs_episodes(folder, returns, truncated):
    with closing(Log(read_batches(shared("rllib", folder)), {})) as log:
        (steps,) = log
    assert sorted(steps.by_episode(steps.rewards)) == pytest.approx(returns, abs=1e-3)
    assert log.truncated == truncated


@pytest.mark.parametrize(
    ("folder", "count", "expected"),
    [
        ("tabular_parquet", "episodes", 2),
        ("tabular_parquet_plain", "episodes", 2),
        ("old_json", "steps", 48 + 68),
    ],
)
def test_rllibs_tables(folder, count, expected):
    results = rlgauge.estimate(shared("rllib", folder), "random", gamma=1)
    assert getattr(results.log, count) == expected
    # CartPole pays 1 a step, and an untrained policy is close to random.
    assert results.log.mean_return.mean == results.log.steps / results.log.episodes
    assert values(results)["wis"] == pytest.approx(results.log.mean_return.mean, rel=0.3)
    assert "no-exploration" not in codes(results)


def test_a_pickle_in_a_log_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    packed = base64.b64encode(pa.compress(pickle.dumps(Payload()), "lz4", True)).decode()
    batch = {"type": "SampleBatch", "obs": packed, "actions": [0], "rewards": [1], "eps_id": [1]}
    with pytest.raises(rlgauge.InputError, match="line 1"):
        on_lake(written(tmp_path / "log.json", json.dumps(batch)))
    assert not (tmp_path / "ran").exists()
