"""Does the seed choose the start? Or does the start follow from the resets before it?"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import InputError
from rlgauge.environments.probe_findings import ProbeFindings
from rlgauge.environments.probes.instance import (
    Numbers,
    ProbeEpisode,
    ProbeInstance,
    are_alike,
    near,
)

#: The resets of one instance that are compared, and the steps that follow each.
RESETS, STEPS = 8, 2
#: A longer sequence, and up to so many new instances, tell a pattern from chance.
_SEQUENCE, _INSTANCES = 12, 3
#: Hidden goals that seem only to drift must go round within so many resets.
_LONG_SEQUENCE = 256
#: The first entries of a row of starts are rewards and ends.
_OUTCOMES = 8 * STEPS
#: A reward, or an entry of a start, that varies by less than this share of its range over seeds is
#: only disturbed by what a simulator has kept, as Box2D keeps the order of its contacts.
_LEAST_SHARES = 0.25, 0.02
_IN_TURN_REMEDY = (
    "Draw the start from `self.np_random` after `super().reset(seed=seed)`. Or give one instance "
    "instead of its id or factory: it serves every episode in turn, so give one policy at a time."
)


def about_starts(
    plays: list[ProbeEpisode],
    seed: int,
    steps: int,
    new: Callable[[int], ProbeInstance],
    name: str,
    known: ProbeFindings,
) -> ProbeFindings:
    """Finds out why one seed gave different episodes on one instance, if it did.

    Args:
        plays: Those episodes, the first being the instance's first.
        seed: Their seed.
        steps: Their length.
        new: Makes another instance for the episode with some seed.
        name: The environment's.
        known: What the other probes have seen.

    Raises:
        InputError: No order of episodes would give each of them a start of its own.
    """
    first = plays[0]
    if (
        turn := next((k for k, play in enumerate(plays) if not play.is_alike(first)), None)
    ) is None:
        return replace(known, keeps_state=not all(map(first.is_same, plays)))
    with closing(new(seed)) as instance:
        for _ in range(turn):
            instance.reset(seed)
        unplayed = instance.play(seed, steps)
    is_unseeded = not _new_instances_agree(plays, seed, steps, new)
    if (
        unplayed.is_alike(first) and not is_unseeded
    ):  # So it was the steps that left something behind.
        notes = _about_carried_starts(plays, seed, new, name)
        return replace(known, keeps_state=True, notes=(*known.notes, *notes))
    sequence, follows = _entries_in_turn(seed, new)
    if not follows.any():
        return replace(known, is_unseeded=is_unseeded, keeps_state=not is_unseeded)
    if _only_counts_resets(sequence, follows, seed, new):
        return replace(known, keeps_state=True)
    count = len({row.tobytes() for row in sequence[:RESETS, follows]})
    seen = (
        f"With one seed, {RESETS} resets of one instance of {name} gave {max(count, 2)} starts, "
        "and every new instance went through the same ones whatever its seed"
    )
    if not _is_independent_of_steps(sequence, follows, seed, new):
        raise InputError(
            f"{seen}. They also depend on earlier steps or instances. {_IN_TURN_REMEDY}"
        )
    note = RunWarning("env-ignores-seed", f"{seen}, so episode k gets its k-th start.")
    return replace(known, starts_in_turn=True, notes=(*known.notes, note))


def _new_instances_agree(
    plays: list[ProbeEpisode], seed: int, steps: int, new: Callable[[int], ProbeInstance]
) -> bool:
    """Whether a second instance gives the same episodes. With few states, one may by chance."""
    with closing(new(seed)) as instance:
        again = instance.sequence([seed] * len(plays), steps)
        return all(map(ProbeEpisode.is_alike, plays, again))


def _about_carried_starts(
    plays: list[ProbeEpisode], seed: int, new: Callable[[int], ProbeInstance], name: str
) -> list[RunWarning]:
    """Is about one that goes on where its last episode ended, as one that replays a market does.

    If the seed chooses another part of the start, that may as well be a fault in its `reset`.
    """
    if (count := len({play.start.tobytes() for play in plays})) <= len(plays) // 2:
        return []
    fresh = [plays[0]]
    for other in range(seed + 1, seed + RESETS):
        with closing(new(other)) as instance:
            fresh.append(instance.play(other, 0))
    if all(are_alike(play.start, plays[0].start) for play in fresh):
        raise InputError(
            f"On new instances of {name}, {RESETS} seeds gave 1 start. On one instance, "
            f"{len(plays)} episodes gave {count}, each of which depends on the steps before it. "
            f"{_IN_TURN_REMEDY}"
        )
    message = (
        f"A part of the start of {name} goes on from its previous episode. Each episode here gets "
        "a new instance, and so begins as the first does. To go on instead, give one instance."
    )
    return [RunWarning("env-keeps-state", message)]


def _entries_in_turn(
    seed: int, new: Callable[[int], ProbeInstance]
) -> tuple[Numbers, NDArray[np.bool_]]:
    """Returns an instance's sequence of starts, and which of their entries every instance repeats.

    Each instance is made, and first reset, under another seed. If that chooses the sequence, new
    instances give the right starts as they are.
    """

    def sequence_under(first_seed: int, more_seeds: range = range(0)) -> Numbers:
        with closing(new(first_seed)) as instance:
            instance.reset(first_seed)
            return _table(list(instance.sequence([*[seed] * _SEQUENCE, *more_seeds], STEPS)))

    with_other_seeds = sequence_under(seed, range(seed + 1, seed + RESETS))
    sequence = with_other_seeds[:_SEQUENCE]
    least_shares = np.where(np.arange(sequence.shape[1]) < _OUTCOMES, *_LEAST_SHARES)
    is_slight = np.ptp(sequence, axis=0) < least_shares * np.ptp(with_other_seeds, axis=0)
    follows = varies = np.asarray(~near(sequence, sequence[:1]).all(axis=0) & ~is_slight)
    for other in range(seed + 1, seed + _INSTANCES):
        if follows.any():
            follows = follows & _agreement(sequence, sequence_under(other)).all(axis=0)
        if np.array_equal(follows, varies):
            break
    return sequence, follows


def _only_counts_resets(
    sequence: Numbers, follows: NDArray[np.bool_], seed: int, new: Callable[[int], ProbeInstance]
) -> bool:
    """Whether all that goes in turn only drifts, as a curriculum does, and is no choice of start.

    An index of starts drifts too, but it shows in the first observation, where no seed changes it.
    """
    if not _drifts(sequence[:, follows]):
        return False
    with closing(new(seed + 1)) as instance:
        other = _table([instance.play(seed + 1, STEPS)])
    with closing(new(seed)) as instance:
        first = _table([instance.play(seed, STEPS)])
        is_fixed = near(*(_fitted(table[0], len(follows)) for table in (first, other)))
        if (is_fixed & follows)[_OUTCOMES:].any():
            return False
        later = _table(list(instance.sequence([seed] * _LONG_SEQUENCE, STEPS)))
    return _drifts(later[:, _fitted(follows.astype(float), later.shape[1]) > 0])


def _drifts(table: Numbers) -> bool:
    """Whether no column ever turns back."""
    changes = np.diff(table, axis=0)
    return bool(((changes >= 0).all(axis=0) | (changes <= 0).all(axis=0)).all())


def _is_independent_of_steps(
    sequence: Numbers, follows: NDArray[np.bool_], seed: int, new: Callable[[int], ProbeInstance]
) -> bool:
    """Whether a worker that skips the episodes before one gets the same start for it."""
    with closing(new(seed)) as instance:
        for _ in range(len(sequence) - 1):
            instance.reset(seed)
        last = _table([instance.play(seed, STEPS) for _ in range(2)])
    return bool(_agreement(sequence[-2:], last)[:, follows].all())


def _table(plays: list[ProbeEpisode]) -> Numbers:
    """Has a row for each. A goal that no observation shows may still show in the first rewards."""
    rows = [np.concatenate([_fitted(play.outcomes, _OUTCOMES), play.start]) for play in plays]
    return np.array([_fitted(row, max(map(len, rows))) for row in rows])


def _fitted(numbers: Numbers, size: int) -> Numbers:
    return np.pad(numbers[:size], (0, max(0, size - len(numbers))))


def _agreement(table: Numbers, other: Numbers) -> NDArray[np.bool_]:
    return near(table, np.array([_fitted(row, table.shape[1]) for row in other]))
