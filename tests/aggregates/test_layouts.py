"""A table of scores is read one way, or refused with the way to say which."""

import pytest

import rlgauge
from tests.support import codes


@pytest.fixture
def means(tmp_path):
    def means(text, **options):
        (path := tmp_path / "scores.csv").write_text(text.replace(" / ", "\n"), "utf-8")
        found = rlgauge.aggregate(path, resamples=100, **options).aggregates
        return {row.algorithm: (row.value, row.runs) for row in found if row.metric == "mean"}

    return means


@pytest.mark.parametrize(
    "text",
    [
        "algorithm,task,seed_1,seed_2,avg,std / A,T,101,103,102,1",
        "algorithm,task,Run 1,Run 2,Mean,Std. Dev.,95% CI / A,T,101,103,102,1,9",
        "algorithm,task,run,score / A,T,0,101 / A,T,1,103 / A,T,avg,102 / A,T,STD,1",
        "algorithm,name,score / A,x,101 / A,y,103 / A,mean,102 / A,std,1",
        "algorithm,task,run,score / A,Pong,0,101 / A,2048,0,103",
        "algorithm,run,Time Pilot,2048 / A,0,101,103",
        "algorithm,run,eval_return / A,0,101 / A,1,103",
        "algorithm,run,score,note / A,0,101,7 / A,1,103,slow",
        "algorithm,run,x,y,remark / A,0,101,103,checked",
        "algorithm,task,run,score / A,Bank Heist,0,101 / A,Bank\xa0Heist,1,103",
        "algorithm,run,score / A,max_0,101 / A,max_1,103",
        "algorithm,run,score / # two runs / A,0,101 / # and, at last / A,1,103",
        "algorithm;run;score / A;1.1;100,5 / A;1.10;103,5",
        *(f"algorithm,run,score / A,0,101 / A,1,{gap} / A,2,103" for gap in ("NA", "#N/A", "-")),
        "algorithm,run,episode,score,steps_taken / A,0,0,100,7 / A,0,1,102,9 / A,1,0,103,7",
    ],
)
def test_two_runs_whose_mean_is_102(means, text):
    assert means(text) == {"A": (102, 2)}


def test_labels_are_text(means):
    assert means("algorithm,run,score / 1.1,0,3 / 1.10,0,100 / #1,0,5") == {
        "1.1": (3, 1),
        "1.10": (100, 1),
        "#1": (5, 1),
    }


@pytest.mark.parametrize(
    ("text", "said", "columns"),
    [
        (
            "algorithm,run,global_step,eval_return / A,0,1000000,2 / A,1,1000000,4",
            "global_step and eval_return may be no task",
            {"score": "eval_return"},
        ),
        ("algorithm,run,t,perf / A,0,50000,2 / A,1,50000,4", "t may be no task", {"score": "perf"}),
        ("algorithm,run,x,y,avg / A,0,1,5,3", "avg may be no task", {"score": "avg"}),
        ("algorithm,run,x score,y score / A,0,1,5", r"say so as task=\*", {"task": "*"}),
        (
            "algorithm,task,run,score / A,x,0,1 / A,Total War,0,5",
            "line 3 has the task 'Total War', which may be a summary",
            {"task": "task"},
        ),
        (
            "algorithm,run,ckpt,episode,score / A,0,1,0,9 / A,0,1,1,9 / A,0,2,2,2 / A,0,2,3,4",
            "differ in ckpt",
            {"step": "ckpt"},
        ),
        (
            "algorithm,run,level,episode,score / A,0,easy,0,5 / A,0,hard,0,1",
            "differ in level",
            {"task": "level"},
        ),
        ("algorithm,epoch,score / A,1,9 / A,2,3", "differ in epoch", {"step": "epoch"}),
    ],
)
def test_a_doubtful_layout_is_refused_and_columns_settles_it(means, text, said, columns):
    with pytest.raises(rlgauge.InputError, match=said):
        means(text)
    assert means(text, columns=columns)["A"][0] == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("algorithm,run,score / A,0,80% / A,1,85", "others have a percent sign"),
        ("algorithm,run,x,y / A,0,80%,85", "x has percent signs and y has none"),
        (
            "algorithm,run,x / A,0,1 / B,0,2 / Total,0,3",
            "the algorithm 'Total', which may be a sum",
        ),
        ("algorithm,run,score / # 1,0,5 / A,0,1", "line 2 starts with #"),
        ("algorithm,run,score / A,0,-inf / A,1,10", "run 0 of A on task is -inf"),
        ("run,step,score / 0,1,5 / 0,2, / 1,2,5", "last score of a run is empty.*at step 2"),
    ],
)
def test_a_doubtful_score_is_refused(means, text, said):
    with pytest.raises(rlgauge.InputError, match=said):
        means(text)


def test_only_ataris_versions_share_a_reference():
    reference = {"Hopper-v2": (0, 1), "Hopper-v5": (0, 2), "PongNoFrameskip-v4": (0, 4)}
    scores = {"a": {"hopper-v5": [2], "ALE/Pong-v5": [4]}}
    assert rlgauge.aggregate(scores, reference=reference).aggregates[1].value == 1
    with pytest.raises(rlgauge.InputError, match="no row for Hopper-v5"):
        rlgauge.aggregate({"a": {"Hopper-v5": [2]}}, reference={"Hopper-v2": (0, 1)})


def test_scores_above_the_gaps_target_still_vary():
    assert "zero-variance" not in codes(rlgauge.aggregate({"a": {"x": [5, 6, 7, 8, 9, 12]}}))
