import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import rlgauge
from tests.support import ENVS, codes, message

LONG = """algorithm,task,run,score
DQN,Bank Heist,0,1.5
DQN,Bank Heist,1,2.5
DQN,Pong,0,3.5
DQN,Pong,1,9.5
ours,Bank Heist,0,2.5
ours,Bank Heist,1,4.5
ours,Pong,0,0.5
ours,Pong,1,6.5
"""
WIDE = [
    "Algorithm,Run,Bank Heist,Pong\nDQN,0,1.5,3.5\nDQN,1,2.5,9.5\nours,0,2.5,0.5\nours,1,4.5,6.5",
    "game;seed;DQN;ours\nPong;0;3,5;0,5\nPong;1;9,5;6,5\n"
    "Bank Heist;0;1,5;2,5\nBank Heist;1;2,5;4,5",
    "Scores\n\nalgorithm,task,0,1\nDQN,Pong,3.5,9.5\nDQN,Bank Heist,1.5,2.5\nours,Pong,0.5,6.5\n"
    "ours,Bank Heist,2.5,4.5",
]


def aggregate(scores, **options):
    return rlgauge.aggregate(scores, **{"resamples": 500} | options)


def by_metric(found, algorithm=None):
    return {r.metric: r for r in found.aggregates if algorithm in (None, r.algorithm)}


@pytest.fixture
def written(tmp_path):
    def written(text, name="scores.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return written


def test_the_points_are_scipys():
    a, b = np.random.default_rng(0).gamma(2, 0.5, (2, 5, 7)).round(1)
    found = aggregate({"a": a, "b": b})
    assert [row.value for row in by_metric(found, "a").values()] == pytest.approx(
        [
            stats.trim_mean(a, 0.25, None),
            a.mean(),
            np.median(a.mean(0)),
            1 - np.minimum(a, 1).mean(),
        ]
    )
    assert found.improvements[0].value == pytest.approx(stats.mannwhitneyu(a, b)[0].mean() / 25)
    for point in (point for point in found.profiles if point.algorithm == "a"):
        assert point.value == pytest.approx((a > point.threshold).mean())


def test_a_task_with_more_runs_counts_no_more():
    found = by_metric(aggregate({"a": {"x": [0, 0, 0, 0, 0, 4], "y": [10, 20]}}))
    # The middle half is 1/6 of 0, 1/12 of 4 and 1/4 of 10.
    assert (found["mean"].value, found["iqm"].value) == pytest.approx((47 / 6, 17 / 3))


def test_atari_100k_agrees_with_rliable(scores):
    expected = json.loads((scores / "atari100k_expected.json").read_text())
    found = rlgauge.aggregate(
        scores / "atari100k.csv", reference=scores / "atari100k_reference.csv", intervals="rliable"
    )
    for row in found.aggregates:
        assert row.value == pytest.approx(expected[row.metric]["value"], abs=1e-9)
        ends = pytest.approx(expected[row.metric]["rliable_interval"], abs=0.005)
        assert [row.ci_low, row.ci_high] == ends


def test_one_run_fewer_restores_the_variance():
    scores = np.random.default_rng(0).normal(size=(3, 40))
    error = np.sqrt(scores.var(axis=0, ddof=1).sum() / 3) / 40
    for intervals, share in [("corrected", 1), ("rliable", (2 / 3) ** 0.5)]:
        row = by_metric(aggregate({"a": scores}, intervals=intervals, resamples=20_000))["mean"]
        assert row.ci_high - row.ci_low == pytest.approx(2 * 1.96 * error * share, rel=0.03)


@pytest.mark.parametrize("episodes", [10, 1000])
@pytest.mark.slow
def test_episodes_are_not_taken_for_training_runs(episodes, tmp_path):
    policies = [
        rlgauge.PolicySpec(f"{ENVS}:plays(value={value})", algorithm="a", run=str(value))
        for value in (0, 10, 20)
    ]
    options = {"env_kwargs": {"noise": 0}, "episodes": episodes, "out": tmp_path}
    rlgauge.evaluate(policies, f"{ENVS}:Lottery", **options)
    for source in (tmp_path, tmp_path / "episodes.parquet"):
        row = by_metric(aggregate(source))["mean"]
        assert (row.value, row.ci_low, row.ci_high) == pytest.approx((10, -14.84, 34.84), abs=0.005)


@pytest.mark.parametrize("wide", WIDE)
def test_wide_tables_read_like_long_ones(wide, written):
    assert aggregate(written(wide)) == aggregate(written(LONG))


def test_curves_and_the_last_step():
    rows = [
        {"algorithm": "a", "task": "x", "run": run, "step": step, "score": step + run}
        for run in (0, 2)
        for step in (20, 10)
    ]
    found = aggregate(pa.Table.from_pylist(rows))
    assert [(p.step, p.value) for p in found.curves if p.metric == "mean"] == [(10, 11), (20, 21)]
    assert by_metric(found)["mean"].value == 21
    assert "budgets-differ" in codes(aggregate(pa.Table.from_pylist(rows[1:])))


def test_a_reference_scales_each_task_however_it_is_spelled(written):
    reference = written("Game,Random,Human\nALE/Pong-v5,0.5,2.5\nbank_heist,0,1\n", "r.csv")
    found = aggregate(written(LONG), reference=reference)
    assert by_metric(found, "DQN")["mean"].value == pytest.approx((1.5 + 2.5 + 1.5 + 4.5) / 4)


@pytest.mark.parametrize(
    ("text", "reference", "words"),
    [
        (LONG, {"Pong": (0, 1)}, "no row for Bank Heist"),
        (LONG, {"Pong": (1, 1), "Bank Heist": (0, 1)}, "two different numbers"),
        (LONG + "DQN,Pong,1,3\n", None, "two scores for run 1 of DQN on Pong"),
        (LONG + "DQN,,2,3\n", None, "line 10 has no task"),
        (LONG + "DQN,Pong,2,crashed\n", None, "line 10 has 'crashed'"),
        ("algorithm,task,score\na,x,1\nb,y,2\n", None, "No task has scores of every algorithm"),
        ("x,y\n1,2\n", None, "no column called score"),
    ],
)
def test_bad_tables_are_named(text, reference, words, written):
    with pytest.raises(rlgauge.InputError, match=words):
        aggregate(written(text), reference=reference)


def test_what_is_missing_or_unknown_is_said(written):
    found = aggregate(written(LONG + "DQN,Qbert,0,1e6\nDQN,Pong,2,\n"))
    assert found.aggregates == aggregate(written(LONG)).aggregates
    assert "ours on Qbert" in message(found, "missing-cells")
    assert "run 2 of DQN on Pong" in message(found, "missing-scores")
    assert "'DQN' and 'dqn'" in message(aggregate({"DQN": [[1]], "dqn": [[2]]}), "similar-names")
    alone = aggregate({"a": [[1, 2]]})
    assert (alone.aggregates[0].ci_low, "one-run" in codes(alone)) == (None, True)
    assert "zero-variance" in codes(aggregate({"a": [[1, 2], [1, 2]]}))


def test_the_command_and_its_formats(cli, written):
    path = written(LONG.replace("ours", "a_b&\\c|"))
    row = cli("aggregate", path, "--json").json["aggregates"][1]
    assert (row["algorithm"], row["metric"], row["value"]) == ("DQN", "mean", 4.25)
    assert (
        r"a\_b\&\textbackslash{}c\textbar{} & 4 &"
        in cli("aggregate", path, "--format", "latex").out
    )
    markdown = cli("aggregate", path, "--format", "markdown", "--full")
    assert r"| a_b&amp;\\c\| | 4 |" in markdown.out
    assert "few-runs" in markdown.err


def test_a_seed_is_a_training_run_unless_each_episode_has_its_own(written):
    runs = written("seed,episode,return\n1,0,1\n1,1,3\n2,0,5\n2,1,7")
    assert by_metric(aggregate(runs))["mean"].runs == 2
    episodes = written("policy,seed,episode,return\na,11,0,1\na,25,1,3\nb,11,0,5\nb,25,1,7")
    means = [(r.algorithm, r.value, r.runs) for r in aggregate(episodes).aggregates]
    assert means[1::4] == [("a", 2, 1), ("b", 6, 1)]


@pytest.mark.slow
def test_a_data_frames_index_is_read_if_named_and_ignored_if_saved(written):
    import pandas

    frame, expected = pandas.read_csv(written(WIDE[0])), aggregate(written(LONG)).aggregates
    assert aggregate(frame.set_index(["Algorithm", "Run"])).aggregates == expected
    twice = pandas.read_csv(written(frame.to_csv()))
    assert aggregate(written(twice.to_csv())).aggregates == expected


def test_guesses_about_a_tables_layout_are_stated(written):
    assert "each row" in message(aggregate(written("algorithm,score\na,1\na,2")), "table-assumed")
    wide = written("algorithm,run,x,y,mean\na,0,1,3,2\na,1,2,4,3")
    assert "x and y are not used" in message(aggregate(wide), "table-assumed")
    assert "table-assumed" not in codes(aggregate(written(LONG)))


def test_columns_may_be_named(written):
    table = written("Who,Try,Points\na,0,1\na,1,3\nb,0,5\nb,1,9")
    found = aggregate(table, columns={"algorithm": "Who", "run": "Try", "score": "Points"})
    assert [by_metric(found, name)["mean"].value for name in "ab"] == [2, 7]
    assert "Who and Try" in message(aggregate(table, columns={"score": "Points"}), "table-assumed")
    with pytest.raises(rlgauge.InputError, match="no column Pints"):
        aggregate(table, columns={"score": "Pints"})


def test_a_curve_is_of_all_runs_when_they_log_at_different_steps(written):
    table = "run,step,score\n0,10,0\n0,20,2\n0,30,4\n1,11,100\n1,21,102\n1,31,104"
    curve = [(p.step, p.value) for p in aggregate(written(table)).curves if p.metric == "mean"]
    assert curve == [(11, 50), (20, 51), (21, 52), (30, 53)]
