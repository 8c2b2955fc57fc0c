"""Works out what a log allows for each policy, and has it done."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import InputError
from rlgauge.core.identity.code_references import is_reference, reference
from rlgauge.core.identity.hashing import IdentityHasher
from rlgauge.core.interfaces.protocols import Space, Spaces
from rlgauge.core.paths import user_path
from rlgauge.core.text import listing
from rlgauge.formats.arrays import read_npy
from rlgauge.offline.estimators.behaviour_policy import estimate_behaviour
from rlgauge.offline.estimators.losses import BUILT_IN, LossSpec
from rlgauge.offline.estimators.q_functions import Estimand
from rlgauge.offline.estimators.weighted_sums import Resampling
from rlgauge.offline.logs.log import Log
from rlgauge.offline.logs.spaces import LogEnvironment, first_outside, in_spaces
from rlgauge.offline.passes.log_passes import ROBUST, WEIGHTED, LogPasses, PolicyEstimates, can_fit
from rlgauge.offline.passes.shard_jobs import ShardSummer, TargetPolicy, log_probs_of
from rlgauge.offline.reliability import estimates_and_ranking
from rlgauge.offline.reliability.log_caveats import caveats_of
from rlgauge.offline.results import LogSummary, Loss, OfflineResults
from rlgauge.policies.running.action_selection import choice_sizes
from rlgauge.policies.running.agents import BareAgent
from rlgauge.policies.running.log_adapter import LogAdapter
from rlgauge.policies.running.log_probs import ActionLogProbs, LogProbEvaluator
from rlgauge.policies.running.user_object import UserObject
from rlgauge.policies.sources import find_policies
from rlgauge.runner.execution.workers import executor_for
from rlgauge.runner.planning.names import distinct_names
from rlgauge.runner.planning.policies import (
    PolicyPlan,
    plan_policy,
    require_clear_preprocessing,
    unused_options,
)
from rlgauge.stats.betting import lower_bound
from rlgauge.suite.offline import METHODS
from rlgauge.suite.specs import OfflineSuite, PolicySpec

#: Resamples x time steps. Long episodes get fewer resamples, down to the least.
_USUAL_CELLS, _MOST_CELLS, _LEAST_RESAMPLES = 2_000_000, 20_000_000, 200


def _plans(specs: list[PolicySpec], suite: OfflineSuite) -> dict[str, PolicyPlan]:
    identifier = IdentityHasher()
    found = [match for spec in specs for match in find_policies(spec, suite)]
    plans = [plan_policy(spec, name, (), suite, identifier) for spec, name in found]
    require_clear_preprocessing(plans)
    return dict(zip(distinct_names([plan.names for plan in plans]), plans, strict=True))


class Estimation:
    """Some policies on a log that has been read.

    Args:
        log: The log.
        suite: The policies and the options.
        action_space: The environment's, for when neither the log nor `suite.env` states one.
    """

    def __init__(self, log: Log, suite: OfflineSuite, action_space: Space | None = None) -> None:
        self._log, self._suite = log, suite
        plans = _plans(suite.policies, suite)
        self._warnings = [
            *log.warnings,
            *unused_options(plans.values()),
            *(w for plan in plans.values() for w in plan.record.warnings),
        ]
        setting = LogEnvironment.of(log, suite.env, suite.env_kwargs)
        self._setting = replace(setting, action=setting.action or action_space)
        self._target_policies = {
            name: self._target_policy(name, plan) for name, plan in plans.items()
        }
        self._source = "logged" if "log_prob" in log.roles else None
        self._behaviour = self._find_behaviour()
        horizon = (
            suite.horizon
            or self._setting.horizon
            or (log.longest if log.longest_cut else self._setting.limit)
        )
        if horizon and horizon < log.longest:
            raise InputError(
                f"The log has an episode of {log.longest:,} steps, past the limit of {horizon:,}. "
                "Raise `horizon`."
            )
        if horizon and not log.tells_cuts:
            log.cut_at(horizon)
        self._caveats = caveats_of(log, horizon, self._source, suite.past_truncation)
        self._warnings += self._caveats.warnings
        gamma = 1.0 if suite.gamma is None else suite.gamma
        self._target = Estimand(
            gamma, None if suite.past_truncation else horizon, suite.past_truncation
        )
        most = max(_USUAL_CELLS // log.longest, min(_LEAST_RESAMPLES, _MOST_CELLS // log.longest))
        self._resampling = Resampling(min(suite.resamples, most), suite.seed, log.longest)

    def run(self) -> OfflineResults:
        """Checks every policy against the log, and then estimates them in turn."""
        suite, findings = self._suite, {}
        estimates, losses, floors = [], [], {}
        work = {
            name: self._prepare(target_policy)
            for name, target_policy in self._target_policies.items()
        }
        # Starting workers takes longer than one shard does.
        workers = 0 if suite.workers == "auto" and len(self._log) < 4 else suite.workers
        with closing(executor_for(suite.model_copy(update={"workers": workers}))) as executor:
            executor.slots = min(executor.slots, len(self._log))
            passes = LogPasses(self._log, executor, self._behaviour)
            for name, (methods, summer, has_memory) in work.items():
                groups = (
                    None if None in summer.groups else {g for g in summer.groups if g is not None}
                )
                found = passes.run(
                    self._target_policies[name], methods, summer, self._given_q(name), groups
                )
                losses += self._losses(name, summer, found)
                if found.values:
                    estimates += estimates_and_ranking.judged(
                        name, found, suite.confidence, has_memory, self._caveats
                    )
                    found.sums.timed.clear()
                    findings[name] = found
                if found.excesses is not None and suite.bounds:
                    floors[name] = min(
                        suite.bounds[1],
                        suite.bounds[0] + lower_bound(found.excesses, suite.confidence),
                    )
        log, own = self._log, None
        if findings:
            with np.errstate(all="ignore"):
                own = estimates_and_ranking.resampled(
                    next(iter(findings.values())).sums.mean("return"),
                    suite.confidence,
                    log.episodes,
                )
        settings = {
            name: getattr(suite, name)
            for name in ("gamma", "past_truncation", "actions", "confidence")
        }
        return OfflineResults(
            estimates,
            estimates_and_ranking.ranking(estimates, findings, floors, suite.confidence),
            losses,
            LogSummary(log.episodes, log.steps, log.truncated, own, self._source),
            settings | {"horizon": self._target.horizon, "resamples": self._resampling.resamples},
            list(dict.fromkeys(self._warnings)),
        )

    def _target_policy(self, name: str, plan: PolicyPlan) -> TargetPolicy:
        loaded = plan.loaded
        try:
            spaces = self._setting.spaces_for(loaded, self._log)
            limit, agent = self._setting.limit_for(loaded), loaded.agent
            if not loaded.likelihood:
                first = in_spaces(
                    next(iter(self._log)), spaces, bool(self._log.facts.get("module_scale"))
                )
                agent = agent.fit(LogAdapter(agent, spaces, limit).context(first)).agent
            target_policy = TargetPolicy(
                name, agent, spaces, limit, loaded.options.sampled, loaded.likelihood
            )
            target_policy.evaluator()
        except InputError as error:
            raise InputError(
                f"The policy {name} does not fit the log. {error}"
            ) from error.__cause__
        return target_policy

    def _find_behaviour(self) -> TargetPolicy | None:
        suite, log = self._suite, self._log
        if suite.behaviour is None:
            return None
        if not (isinstance(suite.behaviour, str) and suite.behaviour == "estimate"):
            specs = OfflineSuite(policies=suite.behaviour, gamma=1).policies
            (name, plan), *others = _plans(
                specs, suite.model_copy(update={"actions": "sampled"})
            ).items()
            if others:
                raise InputError(
                    "`behaviour` names several policies. Give the one that made the log."
                )
            self._source = "given"
            return self._target_policy(name, plan)
        spaces = next(iter(self._target_policies.values())).spaces
        assert spaces.action is not None
        shards = (in_spaces(steps, spaces, bool(log.facts.get("module_scale"))) for steps in log)
        model = estimate_behaviour(log, shards, spaces.action, suite.seed)
        self._source = "estimated"
        message = (
            "The behaviour probabilities were estimated from the log itself, as if its actions "
            "went by the observation alone. The intervals leave out that error, so no weighted "
            "estimate is called reliable. Log the probabilities if you can."
        )
        self._warnings.append(RunWarning("behaviour-estimated", message))
        return TargetPolicy(
            "that was estimated", BareAgent(), spaces, None, True, UserObject(model)
        )

    def _prepare(self, target_policy: TargetPolicy) -> tuple[list[str], ShardSummer, bool]:
        """Returns the built-in methods to run, what to sum, and whether the policy has a memory."""
        suite, log, evaluator = self._suite, self._log, target_policy.evaluator()
        self._note_outside(target_policy, evaluator)
        action = target_policy.spaces.action
        first = in_spaces(
            next(iter(log)), target_policy.spaces, bool(log.facts.get("module_scale"))
        )
        action_probs = log_probs_of(
            target_policy, evaluator, first.select(np.arange(len(first.ids)) == 0), True
        )
        obstacles = {
            method: self._obstacle(method, target_policy, action_probs) for method in METHODS
        }
        named = [each for each in suite.methods if isinstance(each, str) and not is_reference(each)]
        if blocked := [method for method in named if obstacles[method]]:
            raise InputError(
                f"{blocked[0]} cannot be used for {target_policy.name}: {obstacles[blocked[0]]}."
            )
        methods = named if suite.methods else [m for m in METHODS if not obstacles[m]]
        if not suite.methods and (why := obstacles["dr" if suite.past_truncation else "is"]):
            if methods in ([], ["loss"]) and not log.groups:
                raise InputError(f"Nothing can be estimated for {target_policy.name}: {why}.")
            self._warnings.append(
                RunWarning("methods-left-out", f"Weighted estimates are left out: {why}.")
            )
        own = {code.name: code for code in (reference(m) for m in suite.methods if m not in named)}
        weighs = not obstacles["is"] or not obstacles["dr"]
        weighs = weighs and bool(own or suite.bounds or set(methods) & {*WEIGHTED, *ROBUST})
        self._note(target_policy, action_probs, weighs)
        has_floor = (
            suite.bounds and weighs and self._source != "estimated" and not suite.past_truncation
        )
        groups: tuple[int | None, ...] = (None,)
        if log.groups:  # A policy that is named like one of the log's is held to that one's steps.
            groups = tuple(
                at
                for at, n in enumerate(log.groups)
                if target_policy.name not in log.groups or n == target_policy.name
            )
        loss = (
            suite.loss
            if isinstance(suite.loss, str) and suite.loss in BUILT_IN
            else reference(suite.loss)
        )
        summer = ShardSummer(
            self._target,
            self._resampling,
            Spaces(None, action),
            weighs,
            estimators=own,
            loss=LossSpec(loss, suite.batch_size) if "loss" in methods else None,
            groups=groups,
            loss_steps=suite.loss_batches and suite.loss_batches * suite.batch_size,
            bounds=suite.bounds if has_floor else None,
        )
        return [method for method in methods if method != "loss"], summer, evaluator.has_memory

    def _obstacle(
        self, method: str, target_policy: TargetPolicy, action_probs: ActionLogProbs
    ) -> str | None:
        """Says why a method cannot be used, if it cannot."""
        log, suite, action = self._log, self._suite, target_policy.spaces.action
        is_point = not choice_sizes(action) and not (
            target_policy.sampled and action_probs.is_exact
        )
        if method == "loss":
            lacks = suite.loss == "nll" and not (target_policy.sampled and action_probs.is_exact)
            return "nll needs a distribution, so set `loss` to action_error" if lacks else None
        if log.groups:
            return (
                "the log has several agents, for which there is only the loss. If that column is "
                "only a label, set agent=none in `columns`"
            )
        if "reward" not in log.roles:
            return "the log has no reward column, so name it in `columns`, as reward=NAME"
        if method != "fqe" and self._source is None:
            return (
                "the log has no action_prob or action_logp column. Name it in `columns`, as "
                "prob=NAME, or set `behaviour` to the policy that made the log, or to estimate"
            )
        if method != "fqe" and is_point:
            return "one continuous action has no density to weigh by"
        if method in WEIGHTED:
            return "it cannot see past a truncation" if suite.past_truncation else None
        if action_probs.spread is None:
            return (
                "it needs the policy's whole distribution, and `log_prob` alone does not give that"
            )
        if not (can_fit(log, action) or (method in ROBUST and suite.q is not None)):
            why = "hold text, which is not" if log.has_text else "or the actions are too many"
            return f"the observations {why} for the built-in fit, so give `q`"
        return None

    def _note(
        self, target_policy: TargetPolicy, action_probs: ActionLogProbs, weighs: bool
    ) -> None:
        if weighs and self._source == "logged" and not self._log.explores:
            message = (
                "Every logged action had the probability 1, so the log has no exploration, and "
                "says nothing about a policy that ever acts otherwise. Log one that samples."
            )
            self._warnings.append(RunWarning("no-exploration", message))
        if not action_probs.is_exact:
            message = (
                f"{target_policy.name} tells its action but no probabilities, so each is taken as "
                "0 or 1. If it draws at random, return a distribution or give it a `log_prob`."
            )
            self._warnings.append(RunWarning("no-distribution", message))

    def _note_outside(self, target_policy: TargetPolicy, evaluator: LogProbEvaluator) -> None:
        """Trainers log actions as drawn, before clipping. A squashed policy has none such."""
        if found := first_outside(self._log, target_policy.spaces):
            episode, error = found
            try:
                evaluator(episode)
            except InputError:
                raise error from None
            where = str(error).partition(". Check")[0]
            message = f"{where}. Such actions are taken as drawn, before they were clipped."
            self._warnings.append(RunWarning("actions-unclipped", message))

    def _given_q(self, name: str) -> Any:
        given = self._suite.q
        if isinstance(given, Mapping):
            if unknown := given.keys() - self._target_policies.keys():
                raise InputError(
                    f"`q` is for {unknown.pop()!r}, and the policies are "
                    f"{listing(list(self._target_policies))}. Use their names."
                )
            given = given.get(name)
        if isinstance(given, str) and is_reference(given) and not os.path.exists(given):
            return reference(given)
        return read_npy(user_path(given)) if isinstance(given, str | os.PathLike) else given

    def _losses(self, name: str, summer: ShardSummer, found: PolicyEstimates) -> list[Loss]:
        losses = []
        for group in summer.groups if summer.loss else ():
            assert summer.loss
            with np.errstate(all="ignore"):
                means = found.sums.mean(f"loss {group}", f"steps {group}")
            result = estimates_and_ranking.resampled(
                means, self._suite.confidence, self._log.episodes
            )
            label = None if group is None else self._log.groups[group]
            steps = round(found.sums.plain[f"steps {group}"][0])
            ends = result.mean, result.ci_low, result.ci_high
            losses.append(Loss(name, label, summer.loss.name, *ends, steps))
        return losses
