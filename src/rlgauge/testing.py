"""The contract of a policy, as tests that a loader's own suite can inherit.

    class TestMyLoader(rlgauge.testing.PolicyContract):
        def make_policy(self):
            return "tests/data/agent.mine"

        def make_env(self):
            return "Pendulum-v1"

pytest and unittest both collect the methods. Continuous actions make the better test, since every
bit of them reaches the return.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium

from rlgauge.core.randomness.global_state import RandomState
from rlgauge.runner.api import evaluate

__all__ = ["PolicyContract"]


class PolicyContract:
    """Holds a policy to the promise that an episode depends on its seed alone.

    Attributes:
        options: More keywords for `evaluate`, such as `trust` or `actions`.
    """

    options: ClassVar[Mapping[str, Any]] = {}

    def make_policy(self) -> Any:
        """Returns anything that `evaluate` takes as a policy."""
        raise NotImplementedError

    def make_env(self) -> Any:
        """Returns an id or a factory of an environment that the policy fits."""
        raise NotImplementedError

    def _rows(self, policy: Any = None, **options: Any) -> list[dict[str, Any]]:
        settings = {
            "episodes": 9,
            "max_steps": 40,
            "version": "contract",
            **self.options,
            **options,
        }
        policy = self.make_policy() if policy is None else policy
        rows: list[dict[str, Any]] = evaluate(
            policy, self.make_env(), **settings
        ).episodes.to_pylist()
        return rows

    def test_actions_are_in_the_action_space(self) -> None:
        """Every action is one that the environment's space contains."""
        self._rows(wrappers=_Strict)

    def test_rows_do_not_depend_on_the_lanes(self) -> None:
        """Neither memory nor rounding passes between the episodes of a batch."""
        alone = self._rows(lanes=1)
        for lanes in (2, 7):
            _require_same(alone, self._rows(lanes=lanes), f"in {lanes} lanes rather than 1")

    def test_rows_do_not_depend_on_the_episodes_before(self) -> None:
        """The policy neither learns nor keeps anything from one episode for the next."""
        whole, parts = self._rows(lanes=1), [self._rows(lanes=1, shard=f"{n}/2") for n in (0, 1)]
        joined = sorted(parts[0] + parts[1], key=lambda row: row["episode"])
        _require_same(whole, joined, "after other episodes")

    def test_rows_are_the_same_in_a_worker(self) -> None:
        """The policy reaches another process whole."""
        _require_same(self._rows(), self._rows(workers=1), "in a worker")

    def test_evaluating_changes_nothing(self) -> None:
        """The policy and the global generators are as they were."""
        policy = self.make_policy()
        before = RandomState.capture()
        first = self._rows(policy)
        if before.has_moved():
            raise AssertionError("Evaluating moved a global generator.")
        _require_same(first, self._rows(policy), "when the same object is evaluated again")


class _Strict(gymnasium.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        if not self.action_space.contains(action):
            raise AssertionError(f"{action!r} is not in {self.action_space}")
        return self.env.step(action)


def _require_same(expected: list[Any], found: list[Any], when: str) -> None:
    for a, b in zip(expected, found, strict=True):
        if a != b:
            keys = [key for key in a if a[key] != b[key]]
            raise AssertionError(
                f"Episode {a['episode']} differs {when}: its {keys[0]} is {b[keys[0]]!r} instead "
                f"of {a[keys[0]]!r}."
            )
