"""A newcomer's mistakes get the remedy."""

import pytest

import rlgauge

RUN = "run", "random", "--env", "CartPole-v1", "--workers", 0, "--episodes", 2


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ((*RUN, "--render"), "rlgauge replay DIR --video"),
        ((*RUN, "--bounds", "-500,0"), "--bounds -500 0"),
        ((*RUN, "--out", "scores.csv"), "rlgauge export"),
        ((*RUN, "--perturb", "set.weight=1"), "masscart"),
        (("evaluate", "random"), "It is called run"),
        (("run", "random", "CartPole-v1"), "give it as --env"),
        (("run", "first", "--env", "CartPole-v1"), "rlgauge show"),
        (("run", "config.yml"), "not a suite"),
        (("check", "config.yml", "--env", "CartPole-v1"), "is a table or settings"),
        (("merge", "first"), "merge needs --out"),
        (("report", "first", "--out", "a.html"), "The file is --to"),
        (("show", "frist"), "Did you mean 'first'?"),
        (("show", "first/episodes.parquet"), "Give its folder, first"),
        (("export", "first", "--to", "first/episodes.parquet", "--format", "csv"), "another name"),
    ],
)
def test_the_message_says_what_to_do(words, remedy, cli, tmp_path):
    rlgauge.evaluate("random", "CartPole-v1", episodes=2, out="first")
    (tmp_path / "config.yml").write_text("n_timesteps: 1000\n")
    outcome = cli(*words)
    assert outcome.code == 2
    assert remedy in outcome.err
    assert len(rlgauge.load("first").episodes) == 2
