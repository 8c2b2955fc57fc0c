import json
import shutil

import jsonschema
import pytest

import rlgauge
from rlgauge.formats.yaml_files import parse_yaml
from rlgauge.suite.schema import suite_schema
from tests import envs
from tests.support import ENVS, EXAMPLE, codes, column, message, needs_gymnasium_1

COUNT = f"{ENVS}:Count"


def means(results):
    return {(row.policy, row.condition): row.mean for row in results.summary}


def copy_agent(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(EXAMPLE, path)
        shutil.copy(EXAMPLE.with_name("vecnormalize.pkl"), path.parent)


def test_a_grid_gives_a_condition_for_each_combination():
    condition = {
        "env": envs.PaysAction,
        "kwargs": {"shows": 1},
        "grid": {"even": [1, 2], "odd": (5, 7)},
    }
    results = rlgauge.run(
        {"policies": {"one": lambda _: 1}, "conditions": [condition], "seeds": [0, 1]}
    )
    assert results.conditions == [f"PaysAction even={e}, odd={o}" for e in (1, 2) for o in (5, 7)]
    assert list(means(results).values()) == [3, 4, 3.5, 4.5]


def test_conditions_inherit_from_the_suite_and_are_named_by_what_sets_them_apart():
    conditions = [{}, {"kwargs": {"length": 2}}, {"max_steps": 1}, {"name": "few", "episodes": 2}]
    suite = rlgauge.Suite(
        policies="random", env=COUNT, env_kwargs={"length": 5}, conditions=conditions, episodes=3
    )
    rows = [(row.condition, row.mean, row.episodes) for row in rlgauge.run(suite).summary]
    assert rows == [
        ("Count", 5, 3),
        ("Count length=2", 2, 3),
        ("Count max_steps=1", 1, 3),
        ("few", 5, 2),
    ]


def test_options_override_the_suite_and_its_entries():
    conditions = [{"env": COUNT, "kwargs": {"length": 9}, "max_steps": 2, "episodes": 7}]
    suite = {"policies": "random", "conditions": conditions, "episodes": 5}
    (row,) = rlgauge.run(suite, max_steps=8, episodes=1, env_kwargs={"length": 6}).summary
    assert (row.mean, row.episodes) == (6, 1)


def test_suites_record_failures_by_default():
    assert rlgauge.run({"policies": "random", "env": envs.Faulty, "seeds": [2, 3]}).failed == 1


def test_patterns_go_in_natural_order_and_may_set_labels(tmp_path):
    names = ["ppo/2/at_900", "ppo/2/at_1000", "ppo/10/at_5", "soft_ac/1/at_5"]
    copy_agent(*(tmp_path / f"{name}.zip" for name in [*names, "ppo/2/at_end"]))
    options = {"env": "Acrobot-v1", "episodes": 1, "max_steps": 1}
    results = rlgauge.run(
        {"policies": f"{tmp_path}/{{algorithm}}/{{run}}/at_{{step}}.zip", **options}
    )
    assert results.policies == names
    assert column(results, "algorithm") == ["ppo"] * 3 + ["soft_ac"]
    assert (column(results, "run"), column(results, "step")) == (
        ["2", "2", "10", "1"],
        [900, 1000, 5, 5],
    )
    named = rlgauge.run(
        {"policies": {"x": {"source": f"{tmp_path}/ppo/2/*", "algorithm": "p"}}, **options}
    )
    assert (named.policies, column(named, "algorithm")) == (
        ["x/at_900", "x/at_1000", "x/at_end"],
        ["p"] * 3,
    )
    assert len(rlgauge.run({"policies": f"{tmp_path}/**/at_5.zip", **options}).policies) == 2


SUITE = """\
policies: [runs/*/best_model.zip, random, code/mine.py:lean]
conditions:
  - env: Acrobot-v1
    grid: {perturb.set.LINK_MASS_1: [1, 1e1]}
  - name: narrow-starts
    env: Acrobot-v1
    wrappers: [{"code/mine.py:Same": {note: 1}}]
    starts: starts.csv
episodes: 3
max_steps: 30
metrics: [code/mine.py:steps]
out: results
"""
CODE = """
def lean(observation): return 2
def Same(env, note): return env
def steps(trajectory): return len(trajectory.rewards)
"""


@pytest.mark.parametrize("folder", ["plain", "odd [1] *"])
def test_paths_in_a_file_start_from_its_folder(tmp_path, monkeypatch, folder):
    base = tmp_path / folder
    copy_agent(base / "runs/a/best_model.zip")
    (base / "code").mkdir()
    (base / "code" / "mine.py").write_text(CODE)
    (base / "starts.csv").write_text("seed,low,high\n7,0,0.01\n8,0,0.02\n")
    (base / "suite.yaml").write_text(SUITE)
    monkeypatch.chdir(tmp_path)
    results = rlgauge.run(f"{folder}/suite.yaml")
    assert results.policies == ["a/best_model", "random", "lean"]
    assert results.conditions == [
        "Acrobot-v1 LINK_MASS_1=1",
        "Acrobot-v1 LINK_MASS_1=10.0",
        "narrow-starts",
    ]
    assert [row.episodes for row in results.summary] == [3, 3, 2] * 3
    assert rlgauge.load(base / "results").episodes.equals(results.episodes)
    rlgauge.run(base / "suite.yaml", out="here")
    assert (tmp_path / "here" / "run.json").exists()


def test_the_schema_takes_what_a_suite_takes_and_flags_what_it_does_not():
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(suite_schema())))
    validator.check_schema(validator.schema)
    validator.validate(parse_yaml(SUITE).value)
    validator.validate(
        {
            "policies": {"a": "random", "b": {"source": "b.zip", "run": 1}},
            "conditions": "E-v0",
            "workers": "auto",
        }
    )
    for wrong in [
        {"episods": 1},
        {"episodes": 0},
        {"conditions": [{"env": "E-v0", "gird": {}}]},
        {"perturb": {"noise": 1}},
    ]:
        assert not validator.is_valid({"policies": ["random"], **wrong}), wrong


BAD = f"""\
policies:
  agent: {EXAMPLE}
  gone: gone.zip
  odd:
    source: random
    action: sampled
conditions:
  - env: CartPole-v1
    grid: {{sutton_barto_reward: [true, false]}}
  - env: Acrobot-v1
    perturb:
      sticky_actions: 2
  - env: Acrobot-v1
    starts: absent.csv
episods: 10
"""


@needs_gymnasium_1
def test_every_fault_is_reported_at_once_with_its_line(tmp_path):
    (path := tmp_path / "suite.yaml").write_text(BAD)
    with pytest.raises(rlgauge.InputError) as raised:
        rlgauge.run(path, out=tmp_path / "out")
    heading, *faults = str(raised.value).replace(str(path), "FILE").splitlines()
    expected = [
        ("- FILE:2: ", "agent does not fit CartPole-v1"),
        ("- FILE:3: ", "There is no file"),
        ("- FILE:6: ", "Did you mean 'actions'"),
        ("- FILE:12: ", "sticky_actions: It should be less than or equal to 1"),
        ("- FILE:13: ", "absent.csv"),
        ("- FILE:15: ", "Did you mean 'episodes'"),
    ]
    assert heading == "There are 6 faults:"
    for fault, (start, part) in zip(faults, expected, strict=True):
        assert fault.startswith(start)
        assert part in fault
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "does not hold a mapping"),
        ("env: CartPole-v1", ":1: policies: This setting is required"),
        ("policies: [random\nenv: x", "line 2 is not valid YAML"),
        ("policies: !!python/name:os.system", "line 1 has the tag python/name:os.system"),
        ("policies: [none/*.zip]\nenv: CartPole-v1", ":1: No file matches"),
        (
            "policies: random\nconditions: [{env: CartPole-v1, grid: {g: 3}}]",
            r"grid\.g: It should be a valid list",
        ),
        (
            "policies: random\nconditions: [{env: CartPole-v1, grid: {a.b: [1]}}]",
            "no constructor argument",
        ),
        (
            "policies: random\nconditions: {env: CartPole-v1, grid: {perturb.delay: [1]}}",
            "perturb.delay: There is no",
        ),
        (
            "policies: random\nconditions: [{env: Absent-v0, grid: {a: &v [1,2,3,4,5,6,7,8,9,0], "
            + ", ".join(f"k{i}: *v" for i in range(30))
            + "}}]",
            r"over 10\^18 conditions, and the limit for one run is 10,000",
        ),
    ],
)
def test_a_bad_suite_is_explained(tmp_path, text, expected):
    (tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.run(tmp_path / "suite.yaml")


class PaysOption(envs.Count):
    def pay(self, action):
        return self.options.get("Prize", 0) * self.options.get("times", 1)


def test_each_episode_gets_its_own_reset_options_over_the_conditions(tmp_path):
    (table := tmp_path / "starts.csv").write_text("PRIZE,times,colour\n5,,red\n6,1,red\n")
    results = rlgauge.evaluate(
        "random", PaysOption, starts=table, reset_options={"times": 10}, episodes=50
    )
    assert results.returns.tolist() == [150, 18]
    assert json.loads(column(results, "reset_options")[1]) == {
        "prize": 6,
        "times": 1,
        "colour": "red",
    }
    assert "never looked at the reset option 'colour'," in message(results, "reset-option-unread")
    assert column(results, "seed") == column(
        rlgauge.evaluate("random", envs.Count, episodes=2), "seed"
    )


def test_tables_on_one_environment_are_kept_apart_and_may_grow(tmp_path):
    log = tmp_path / "log"

    def run(**tables):
        log.unlink(missing_ok=True)
        for name, seeds in tables.items():
            (tmp_path / f"{name}.csv").write_text(f"seed\n{seeds}")
        conditions = [
            {"name": "plain"},
            *({"name": n, "starts": tmp_path / f"{n}.csv"} for n in tables),
        ]
        suite = {
            "policies": "random",
            "conditions": conditions,
            "env": f"{ENVS}:PaysSeed(log='{log}')",
        }
        return rlgauge.run(suite, seeds=[9], out=tmp_path / "out")

    results = run(a="1\n2", b="1\n3")
    assert (column(results, "episode_return"), "reset-option-unread" in codes(results)) == (
        [9, 1, 2, 1, 3],
        False,
    )
    run(a="1\n2\n4", b="1\n3")
    assert envs.logged(log) == [9, 1, 1, 4]  # One stored episode of each verifies the rest.
    with pytest.raises(rlgauge.InputError, match="of a have other seeds or starts"):
        run(a="1\n5\n4", b="1\n3")


def test_a_changed_start_is_not_taken_for_the_old_one(tmp_path):
    table, options = tmp_path / "starts.csv", {"env": "CartPole-v1", "out": tmp_path / "out"}
    table.write_text("seed,low\n1,0\n2,0\n")
    rlgauge.evaluate("random", starts=table, **options)
    table.write_text("seed,low\n1,0\n2,-1\n")
    with pytest.raises(rlgauge.InputError, match="other seeds or starts"):
        rlgauge.evaluate("random", starts=table, **options)
