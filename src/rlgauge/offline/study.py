"""Takes one policy through a log: a pass to fit Q if need be, and a pass to sum."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.parcel import Parcel
from rlgauge.core.steps import Steps
from rlgauge.executors.ordering import results_in_order
from rlgauge.executors.protocol import Executor
from rlgauge.offline.features import MOST_INPUTS
from rlgauge.offline.fqe_linear import Linear
from rlgauge.offline.fqe_tabular import Tabular
from rlgauge.offline.jobs import Scoring, ShardJob, Subject
from rlgauge.offline.logs.log import Log
from rlgauge.offline.spaces import in_spaces
from rlgauge.offline.sums import Sums
from rlgauge.offline.values import Array, GivenQ
from rlgauge.policies.running.likelihood import Opinion

WEIGHTED, ROBUST = ("is", "wis", "pdis", "wpdis"), ("dr", "wdr")
#: Above this many actions a regression has too many features.
_MOST_ACTIONS = 32


@dataclass
class Findings:
    """What a log shows about one policy.

    Attributes:
        values: By method, the estimate and its resamples.
        sums: All that was summed.
        fit: The diagnostics of fitted Q evaluation.
        excesses: Each episode's weighted return above the least.
    """

    values: dict[str, Array]
    sums: Sums
    fit: dict[str, Any] = field(default_factory=dict)
    excesses: Array | None = None


def is_tabular(log: Log, action: Any) -> bool:
    """Whether the observations are a few whole numbers, and the action one."""
    extents = [extent for name, extent in log.extents.items() if name != "action"]
    size = sum(math.prod(extent.shape) for extent in extents)
    return isinstance(action, kinds.Discrete) and size <= 16 and all(e.is_whole for e in extents)


def can_fit(log: Log, action: Any) -> bool:
    """Whether there is a model for this log's Q function."""
    if log.has_text or (isinstance(action, kinds.Discrete) and action.start):
        return False
    size = sum(math.prod(extent.shape) for extent in log.extents.values())
    count = int(getattr(action, "n", 1)) if isinstance(action, kinds.Discrete) else 1
    return is_tabular(log, action) or (size * count <= MOST_INPUTS and count <= _MOST_ACTIONS)


class Study:
    """Runs the jobs of one log on one executor."""

    def __init__(self, log: Log, executor: Executor, behaviour: Subject | None) -> None:
        self._log, self._executor = log, executor
        self._behaviour = Parcel(behaviour) if behaviour else None
        self._tickets, self._keys = itertools.count(0, len(log) + 1), itertools.count()

    def run(
        self,
        subject: Subject,
        methods: list[str],
        scoring: Scoring,
        q: Any,
        groups: set[int] | None,
    ) -> Findings:
        """Estimates a policy.

        Args:
            subject: The policy.
            methods: The built-in ones that are wanted.
            scoring: What to sum, less the Q functions.
            q: The user's Q function, if any.
            groups: The positions of the logged policies whose episodes it is shown. None for all.
        """
        action = subject.spaces.action
        ask = functools.partial(self._ask, next(self._keys), Parcel(subject), groups)
        is_robust, fit = any(method in ROBUST for method in methods), {}
        if "fqe" in methods or (is_robust and q is None):
            model = self._model(subject, scoring)
            gathered = ask(lambda _: functools.partial(_gather, model), True, False)
            with np.errstate(all="ignore"):
                fitted = model.fit(functools.reduce(model.join, gathered))
            fit, parcel = fitted.diagnostics, Parcel(fitted)
            scoring = replace(
                scoring,
                q=parcel if is_robust else None,
                fitted=parcel if "fqe" in methods else None,
            )
        if is_robust and q is not None:
            scoring = replace(scoring, q=Parcel(GivenQ(q, isinstance(action, kinds.Discrete))))

        left = scoring.loss_steps

        def work(steps: Steps) -> Scoring | None:
            nonlocal left
            if left is None:
                return scoring
            own, left = replace(scoring, loss_steps=left), max(0, left - len(steps.rewards))
            return own if own.loss_steps or methods or scoring.estimators else None

        sums, excesses = None, []
        for shard, excess in ask(
            work, bool(scoring.q or scoring.fitted), scoring.weighs or bool(scoring.estimators)
        ):
            excesses += [] if excess is None else [excess]
            if sums:
                sums.add(shard)
            sums = sums or shard
        assert sums
        with np.errstate(all="ignore"):
            values = {method: _value(method, sums, scoring.target.gamma) for method in methods}
            values |= {
                name: sums.mean(f"{name} above", f"{name} below") for name in scoring.estimators
            }
        return Findings(values, sums, fit, np.concatenate(excesses) if excesses else None)

    def _model(self, subject: Subject, scoring: Scoring) -> Any:
        action = subject.spaces.action
        if is_tabular(self._log, action):
            return Tabular(scoring.target)
        count = int(action.n) if isinstance(action, kinds.Discrete) else None
        return Linear(
            scoring.target, next(self._shards(subject, None)), count, scoring.resampling.seed
        )

    def _shards(self, subject: Subject, groups: set[int] | None) -> Iterator[Steps]:
        for steps in self._log:
            if groups is not None:
                steps = steps.select(np.isin(steps.groups, list(groups)))  # type: ignore[arg-type]
            if len(steps.ids):
                yield in_spaces(steps, subject.spaces, bool(self._log.facts.get("module_scale")))

    def _ask(
        self,
        key: int,
        subject: Parcel[Subject],
        groups: set[int] | None,
        work_for: Callable[[Steps], Any],
        with_spread: bool,
        with_behaviour: bool,
    ) -> Iterator[Any]:
        behaviour = self._behaviour if with_behaviour else None
        jobs = (
            ShardJob(key, subject, behaviour, steps, with_spread, work)
            for steps in self._shards(subject.open(), groups)
            if (work := work_for(steps))
        )
        return results_in_order(self._executor, jobs, next(self._tickets))


def _gather(model: Any, steps: Steps, opinion: Opinion) -> Any:
    return model.gather(steps, opinion.spread)


def _value(method: str, sums: Sums, gamma: float) -> Array:
    if method == "fqe":
        return sums.mean("fqe")
    normalized = method.startswith("w")
    if method in ROBUST:
        return sums.mean("start") + sums.per_decision("residual", gamma, normalized)
    if method.endswith("pdis"):
        return sums.per_decision("reward", gamma, normalized)
    return sums.of_whole_episodes(normalized)
