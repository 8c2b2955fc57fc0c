"""Fitted Q evaluation by ridge regression on features of the observation and the action.

With F the features of each step, and N their mean under the policy at the next, every backup is
the same regression: theta <- (F'F + ridge)^-1 F'(r + g N theta). So one pass over the log gathers
all that any number of them needs. D is the number of features.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rlgauge.core.data.nested_arrays import mapped
from rlgauge.core.data.step_columns import StepColumns
from rlgauge.offline.estimators.fourier_features import FourierFeatures, flat
from rlgauge.offline.estimators.q_functions import FOLDS, Array, Estimand, QByStepsToGo, folds_of

_FEATURES, _LEAST_PER_ACTION = 384, 32
#: Backups can blow up with features. These penalties, per step, are tried until they do not.
_RIDGES = (1e-6, 1e-4, 1e-2, 1.0)
_BLOCK_STEPS = 8192


@dataclass(frozen=True)
class RegressionMoments:
    """By fold: F'F and F'N of shape [FOLDS, D, D], F'r of [FOLDS, D]. Then sums over all folds."""

    gram: Array
    cross: Array
    paid: Array
    starts: Array
    steps: int
    largest_reward: float


class LinearFQE:
    """Gathers moments, and fits them.

    Args:
        target: What to estimate.
        sample: Some episodes, for the scale of the inputs.
        actions: Their number if they are Discrete, each of which then has features of its own.
        seed: Of the features.
    """

    def __init__(
        self, target: Estimand, sample: StepColumns, actions: int | None, seed: int
    ) -> None:
        self.target, self._actions = target, actions
        inputs = flat(sample.observations, *([sample.actions] if not actions else []))
        count = max(_LEAST_PER_ACTION, _FEATURES // (actions or 1))
        self._features = FourierFeatures(inputs, count, seed)
        self.size = self._features.size * (actions or 1)

    def blocks(
        self, steps: StepColumns, spread: Array
    ) -> Iterator[tuple[slice, Array, Array, Array, Array]]:
        """Yields some rows, F, its mean under the policy, N, and whether N is known."""
        known = np.ones(len(spread), bool)
        known[steps.lasts] = steps.terminated
        is_last = np.zeros(len(spread), bool)
        is_last[steps.lasts] = True
        for first in range(0, len(spread), _BLOCK_STEPS):
            rows = slice(first, first + _BLOCK_STEPS)
            wider = slice(first, rows.stop + 1)
            seen = mapped(lambda part, at=wider: part[at], steps.observations)  # type: ignore[misc]
            taken, expected = self._of(seen, steps.actions[wider], spread[wider])
            count = len(known[rows])
            following = np.roll(expected, -1, axis=0)[:count] * ~is_last[rows, None]
            yield rows, taken[:count], expected[:count], following, known[rows]

    def _of(self, observations: Array, actions: Array, spread: Array) -> tuple[Array, Array]:
        if not self._actions:
            draws = [self._features(flat(observations, each)) for each in spread.swapaxes(0, 1)]
            return self._features(flat(observations, actions)), np.mean(draws, axis=0)
        features, chosen = (
            self._features(flat(observations)),
            np.eye(self._actions)[actions.ravel()],
        )
        both = (
            (shares[:, :, None] * features[:, None]).reshape(len(features), -1)
            for shares in (chosen, spread)
        )
        return next(both), next(both)

    def gather(self, steps: StepColumns, spread: Array) -> RegressionMoments:
        """Sums a shard."""
        gram, cross = np.zeros((2, FOLDS, self.size, self.size))
        paid, starts = np.zeros((FOLDS, self.size)), np.zeros(self.size)
        folds = steps.by_step(folds_of(steps))
        for rows, taken, expected, following, known in self.blocks(steps, spread):
            starts += expected[steps.times[rows] == 0].sum(axis=0)
            for fold in range(FOLDS):
                features = taken[own := known & (folds[rows] == fold)]
                gram[fold] += features.T @ features
                cross[fold] += features.T @ following[own]
                paid[fold] += features.T @ steps.rewards[rows][own]
        return RegressionMoments(
            gram, cross, paid, starts, len(spread), float(np.abs(steps.rewards).max())
        )

    def join(self, a: RegressionMoments, b: RegressionMoments) -> RegressionMoments:
        """Adds two shards' moments."""
        sums = a.gram + b.gram, a.cross + b.cross, a.paid + b.paid, a.starts + b.starts
        return RegressionMoments(*sums, a.steps + b.steps, max(a.largest_reward, b.largest_reward))

    def fit(self, moments: RegressionMoments) -> "LinearQ":
        """Fits the whole log, and all but each fold."""
        return LinearQ(self, moments)


class LinearQ:
    """The weights of the features at each time."""

    def __init__(self, model: LinearFQE, moments: RegressionMoments) -> None:
        self._model, self._target = model, model.target
        parts = moments.gram, moments.cross, moments.paid
        totals = [part.sum(axis=0) for part in parts]
        self._whole, inverse, converged = self._solve(moments, *totals)
        self._folds = [
            self._solve(
                moments, *(total - part[fold] for total, part in zip(totals, parts, strict=True))
            )[0]
            for fold in range(FOLDS)
        ]
        self.diagnostics = {"converged": converged, "model": "ridge"}
        if converged:
            self._follow(inverse, totals[1], moments.starts)

    def _solve(
        self, moments: RegressionMoments, gram: Array, cross: Array, paid: Array
    ) -> tuple[QByStepsToGo, Array, bool]:
        gamma, horizon = self._target.gamma, self._target.horizon
        visits = max(1.0, np.trace(gram) / len(gram))
        for ridge in _RIDGES:
            inverse = np.linalg.inv(gram + ridge * visits * np.eye(len(gram)))
            reward, matrix = inverse @ paid, gamma * inverse @ cross
            iterates = QByStepsToGo.of(partial(_backup, reward, matrix), len(gram), horizon)
            theta = iterates.kept[-1]
            most = moments.largest_reward * min(iterates.steps, 1 / max(1 - gamma, 1e-9))
            # No return can exceed `most`, and nor should the root mean square of Q.
            if iterates.converged and theta @ gram @ theta <= moments.steps * (2 * most) ** 2:
                return iterates, inverse, True
        return QByStepsToGo(np.zeros((1, len(gram))), 1, 0, False), inverse, False

    def _follow(self, inverse: Array, cross: Array, starts: Array) -> None:
        """Works out how a step's reward, next features and own features each move the estimate."""
        target, whole = self._target, self._whole
        self._per_reward = np.zeros(len(starts))
        self._per_next, self._per_own = np.zeros((2, len(starts), len(starts)))
        pulls = []
        for time in range(target.horizon or whole.steps):
            pulls.append(pull := inverse @ starts)
            starts = target.gamma * cross.T @ pull
            is_over = time + 1 == (target.horizon or whole.steps)
            if len(pulls) == _BLOCK_STEPS // 8 or is_over:
                times, block = np.arange(time + 1 - len(pulls), time + 1), np.array(pulls).T
                self._per_reward += block.sum(axis=1)
                self._per_next += (
                    target.gamma * block @ whole.kept[whole.index(times + 1, target.horizon)]
                )
                self._per_own += block @ whole.kept[whole.index(times, target.horizon)]
                pulls = []

    def values(self, steps: StepColumns, spread: Array) -> tuple[Array, Array]:
        """Returns cross-fitted Q and V."""
        q, v = np.zeros((2, len(spread)))
        folds = steps.by_step(folds_of(steps))
        for rows, taken, expected, _, _ in self._model.blocks(steps, spread):
            weights = np.zeros(taken.shape)
            for fold, iterates in enumerate(self._folds):
                own = folds[rows] == fold
                weights[own] = iterates.kept[
                    iterates.index(steps.times[rows][own], self._target.horizon)
                ]
            q[rows], v[rows] = (taken * weights).sum(axis=1), (expected * weights).sum(axis=1)
        return q, v

    def contributions(self, steps: StepColumns, spread: Array) -> Array:
        """Returns each episode's share of the estimate."""
        shares = np.full(len(spread), np.nan)
        blocks = self._model.blocks(steps, spread) if self.diagnostics["converged"] else ()
        for rows, taken, expected, following, known in blocks:
            influence = taken @ self._per_reward * steps.rewards[rows]
            moved = taken @ self._per_next * following - taken @ self._per_own * taken
            starts = expected @ self._whole.kept[-1] * (steps.times[rows] == 0)
            shares[rows] = (influence + moved.sum(axis=1)) * known + starts
        return steps.by_episode(shares)


def _backup(reward: Array, matrix: Array, theta: Array) -> Array:
    return np.asarray(reward + matrix @ theta)
