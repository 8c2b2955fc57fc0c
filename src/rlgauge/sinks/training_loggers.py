"""Sinks for the evaluations of a training. Each files a result under its training step."""

import json
import sys
import uuid
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError, require
from rlgauge.core.interfaces.events import Evaluated, Event, RunEnded, Sink
from rlgauge.core.paths import user_path
from rlgauge.core.text import printable

_PREFIX = "eval/"


def open_sink(given: Any) -> Sink:
    """Returns the sink that an item of `sinks` stands for. Nothing is written yet."""
    if hasattr(given, "define_metric"):
        return WandbSink(given)
    if callable(given):
        return FunctionSink(given)
    text = str(given)
    if text == "wandb":
        if not (run := getattr(sys.modules.get("wandb"), "run", None)):
            raise InputError("No W&B run is open. Call `wandb.init()` before making the tracker.")
        return WandbSink(run)
    if text.startswith("tensorboard:"):
        require("tensorboardX", "'rlgauge[tensorboard]'", "A TensorBoard sink")
        return TensorBoardSink(user_path(text.partition(":")[2]))
    if text.endswith(".jsonl"):
        return JsonLinesSink(user_path(text))
    raise InputError(
        f"There is no sink {text!r}. Give FILE.jsonl, tensorboard:DIR, wandb, or a function."
    )


def line_sink(event: Event) -> None:
    """Prints a line on stderr."""
    if isinstance(event, Evaluated):
        print(f"rlgauge: {printable(str(event))}", file=sys.stderr, flush=True)


class FunctionSink:
    """Calls the user's function with each result."""

    def __init__(self, function: Any) -> None:
        self.func = function

    def __call__(self, event: Event) -> None:
        """Handles one event."""
        if isinstance(event, Evaluated):
            self.func(event)


class JsonLinesSink:
    """Appends an object for each result."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def __call__(self, event: Event) -> None:
        """Handles one event."""
        if isinstance(event, Evaluated):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(event.to_dict(), allow_nan=False) + "\n")


class TensorBoardSink:
    """Writes scalars into an event file of its own, so the trainer's folder can be shared."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._writer: Any = None

    def __call__(self, event: Event) -> None:
        """Handles one event."""
        if isinstance(event, Evaluated):
            from tensorboardX import SummaryWriter

            if self._writer is None:
                # The rest of the name is only the second and the host, which two runs may share.
                suffix = f".{uuid.uuid4().hex[:8]}.rlgauge"
                self._writer = SummaryWriter(
                    str(self._folder), flush_secs=5, filename_suffix=suffix
                )
            for name, value in event.values.items():
                self._writer.add_scalar(_PREFIX + name, value, event.step)
        elif isinstance(event, RunEnded) and self._writer:
            self._writer.close()


class WandbSink:
    """Logs to the caller's run, whose own step cannot go back. So the charts' axis is eval/step."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._row: int | None = None

    def __call__(self, event: Event) -> None:
        """Handles one event."""
        if not isinstance(event, Evaluated):
            return
        if self._row is None:
            self._run.define_metric(f"{_PREFIX}*", step_metric=f"{_PREFIX}step")
        # A result joins the row that is open. Closing that would move the caller's step on, and
        # W&B would drop what is logged at the old one, so it is done only to avoid overwriting.
        if self._row == self._run.step:
            self._run.log({}, commit=True)
        values = {"step": event.step, **event.values}
        self._run.log({_PREFIX + name: value for name, value in values.items()}, commit=False)
        self._row = self._run.step
