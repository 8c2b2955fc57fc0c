"""The episodes that wait for a lane."""

from collections import deque
from collections.abc import Iterable

from rlgauge.core.data.records import Episode


class EpisodeQueue:
    """Gives episodes in order, but holds one back while another has its row of a fixed batch.

    Two live episodes in one row would need two calls, so starting the second gains nothing.

    Args:
        episodes: In order.
        rows: The width of the policy's batch, if that is fixed.
    """

    def __init__(self, episodes: Iterable[Episode], rows: int | None) -> None:
        self._ready = deque(episodes)
        self._rows = rows
        self._held: dict[int, deque[Episode]] = {}
        self._taken: set[int] = set()

    def __len__(self) -> int:
        return len(self._ready)

    @property
    def first(self) -> Episode:
        """The episode that `take` will look at."""
        return self._ready[0]

    def take(self) -> Episode | None:
        """Returns the next episode, or None if that one has to wait for its row."""
        episode = self._ready.popleft()
        if self._rows:
            if (row := episode.number % self._rows) in self._taken:
                self._held.setdefault(row, deque()).append(episode)
                return None
            self._taken.add(row)
        return episode

    def release(self, episode: Episode) -> None:
        """Frees the row of an episode that has ended."""
        if self._rows:
            self._taken.remove(row := episode.number % self._rows)
            if held := self._held.get(row):
                self._ready.appendleft(held.popleft())

    def put_back(self, episode: Episode) -> None:
        """Makes an episode the next."""
        self._ready.appendleft(episode)
