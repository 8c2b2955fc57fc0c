"""Joins episodes that are stored one by one into batches of steps."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.offline.logs.columns import Batch

_BATCH_BYTES = 16 * 2**20


def episode_columns(
    label: Any, observations: Any, first_step: int = 0, **columns: Any
) -> dict[str, Any]:
    """Returns the columns of an episode that has T + 1 observations and T of everything else."""
    count = len(columns["action"])
    flat = {name: np.asarray(values) for name, values in columns.items() if values is not None}
    for key, part in (
        observations.items() if isinstance(observations, dict) else [("", observations)]
    ):
        flat[f"obs.{key}".rstrip(".")], flat[f"next_obs.{key}".rstrip(".")] = part[:-1], part[1:]
    if odd := [name for name, values in flat.items() if len(values) != count]:
        raise InputError(
            f"Episode {label} has {count} actions and {len(flat[odd[0]])} values of {odd[0]}. Mend "
            "it, or drop that episode."
        )
    return {"episode_id": np.full(count, label), "t": first_step + np.arange(count), **flat}


def batched(
    episodes: Iterable[dict[str, Any]], source: str, facts: Mapping[str, Any]
) -> Iterator[Batch]:
    """Yields the episodes, some at a time."""

    def joined(some: list[dict[str, Any]]) -> Batch:
        columns = {name: np.concatenate([each[name] for each in some]) for name in some[0]}
        firsts = np.cumsum([0, *(len(each["t"]) for each in some)])
        starts = [(each["episode_id"][0], each["t"][0]) for each in some]

        def place(row: int) -> str:
            at = int(np.searchsorted(firsts, row, "right")) - 1
            return f"{source}, episode {starts[at][0]}, step {starts[at][1] + row - firsts[at]}"

        return Batch(columns, place, facts)

    waiting: list[dict[str, Any]] = []
    size = 0
    for episode in (episode for episode in episodes if len(episode["t"])):
        form = {name: values.shape[1:] for name, values in episode.items()}
        if waiting and (
            size > _BATCH_BYTES or form != {n: v.shape[1:] for n, v in waiting[0].items()}
        ):
            yield joined(waiting)
            waiting, size = [], 0
        waiting.append(episode)
        size += sum(values.nbytes for values in episode.values())
    if waiting:
        yield joined(waiting)
