"""The files of the best snapshots, in `snapshots/NAME` of the run folder."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rlgauge.training.saving import find_saved
from rlgauge.training.snapshots import PolicySnapshot

SNAPSHOTS = "snapshots"


class BestSnapshots:
    """Holds up to `keep` snapshots. It removes only folders that are named for its own history."""

    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder / SNAPSHOTS, keep

    def offer(self, snapshot: PolicySnapshot, ranking: Sequence[str]) -> None:
        """Keeps a snapshot if it is among the best that have files, and only then drops others."""
        held = [name for name in ranking if name == snapshot.name or self.path(name)]
        if snapshot.saved and snapshot.name in held[: self._keep] and not self.path(snapshot.name):
            draft = self._folder / f".{snapshot.name}.tmp"
            shutil.rmtree(draft, ignore_errors=True)
            snapshot.saved.write(draft)
            draft.rename(self._folder / snapshot.name)
            for name in held[self._keep :]:
                shutil.rmtree(self._folder / name, ignore_errors=True)

    def path(self, name: str) -> Path | None:
        """Returns the policy's own file, if it is kept. A stored name is not trusted as a path."""
        is_plain = Path(name).name == name and name.startswith("step-")
        place = self._folder / name
        return find_saved(place) if is_plain and os.path.isdir(place) else None
