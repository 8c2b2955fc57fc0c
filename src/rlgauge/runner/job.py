"""The work that is sent to a worker."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlgauge.core.agents import Agent
from rlgauge.core.errors import InputError, describe
from rlgauge.core.parcel import Parcel
from rlgauge.core.protocols import Policy, Spaces
from rlgauge.core.records import Episode, Report, Row
from rlgauge.engines.condition import Condition
from rlgauge.engines.instances import Instances
from rlgauge.engines.isolation import run_episodes
from rlgauge.engines.lanes import Rollout
from rlgauge.executors.workspace import Workspace
from rlgauge.policies.running.agents import entered

#: How many loaded policies and conditions a worker keeps.
KEPT_POLICIES, KEPT_CONDITIONS = 4, 64


@dataclass(frozen=True)
class RolloutJob:
    """Some episodes of one policy. The other attributes are those of `Rollout`.

    Attributes:
        key: Identifies the running policy: the agent, and the spaces that it is built for.
        conditions: The hash and the parcel of each, by its position in the run.
        annotation: How to add probabilities to recorded steps, if that can be done.
    """

    key: Hashable
    agent: Parcel[Agent]
    spaces: Spaces
    conditions: Mapping[int, tuple[str, Parcel[Condition]]]
    episodes: list[Episode]
    lanes: int | None
    foreign_adapter: bool
    retry: bool
    traceable: bool
    annotation: tuple[bool, Any] | None = None

    @staticmethod
    def try_out(agent: Agent, condition: Condition, env: Any) -> None:
        """Raises InputError if such a job could not start. Fitting has shown that this one can."""

    def __call__(self, workspace: Workspace) -> Iterator[Report]:
        """Runs the episodes. The first report says only that loading is over."""
        try:
            agent, policy = workspace.get("policies", self.key, self._load, KEPT_POLICIES)
            conditions = {
                position: workspace.get("conditions", key, parcel.open, KEPT_CONDITIONS)
                for position, (key, parcel) in self.conditions.items()
            }
            for condition in conditions.values():
                condition.task.load()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"A worker could not load the policy or the environment: {describe(error)}\nName "
                "them as file.py:object, or set `workers` to 0."
            ) from error
        yield Report([], 0)
        instances = workspace.get("instances", None, Instances, keep=1)
        settings = self.lanes, self.foreign_adapter, self.retry, self.traceable
        with entered(policy):
            rollout = Rollout(agent, policy, conditions, instances, *settings)
            with closing(run_episodes(rollout, self.episodes)) as reports:
                for report in reports:
                    self._annotate(workspace, rollout, report.rows)
                    yield report

    def _annotate(self, workspace: Workspace, rollout: Rollout, rows: list[Row]) -> None:
        if not self.annotation:
            return
        from rlgauge.runner.recording import Annotator  # It needs Arrow, which is slow to import.

        for at in {row.episode.condition for row in rows}:
            condition = rollout.conditions[at]
            make = partial(Annotator, rollout.agent, condition.recording, *self.annotation)
            annotate = workspace.get("annotators", (self.key, condition.key), make, KEPT_CONDITIONS)
            annotate([row for row in rows if row.episode.condition == at])

    def _load(self) -> tuple[Agent, Policy]:
        agent = self.agent.open()
        return agent, agent.build(self.spaces)


class CompiledJob(RolloutJob):
    """The same on one JAX environment. If `traceable`, its episodes run one at a time."""

    @staticmethod
    def try_out(agent: Agent, condition: Condition, env: Any) -> None:
        """Traces the policy and the environment together."""
        from rlgauge.engines.jax.chunks import CompiledRollout

        CompiledRollout(agent, condition, env)

    def __call__(self, workspace: Workspace) -> Iterator[Report]:
        """Runs the episodes. The first report says only that compiling is over."""
        from rlgauge.engines.jax.chunks import CompiledRollout

        ((key, parcel),) = self.conditions.values()

        def make() -> tuple[Condition, Any]:
            return (condition := parcel.open()), condition.task.source.make()

        def prepare() -> CompiledRollout:
            agent = workspace.get("agents", self.key, self.agent.open, KEPT_POLICIES)
            made = workspace.get("compiled", key, make, KEPT_CONDITIONS)
            (rollout := CompiledRollout(agent, *made)).compile()
            return rollout

        rollout = workspace.get("rollouts", (self.key, key), prepare, keep=1)
        yield Report([], 0)
        for some in [[episode] for episode in self.episodes] if self.traceable else [self.episodes]:
            yield from rollout.run(some)


#: By the engine that a kind of environment declares.
JOBS = {"lanes": RolloutJob, "waves": RolloutJob, "compiled": CompiledJob}
