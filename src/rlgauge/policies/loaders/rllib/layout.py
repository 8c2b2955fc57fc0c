"""What RLlib's and Tune's folders look like. Nothing here runs a pickle."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.formats.files import MIB, parse_json, read_bytes
from rlgauge.formats.pickles import read_pickle
from rlgauge.suite.expansion import natural_key

CONSTRUCTOR = "class_and_ctor_args.pkl"
MODULES = Path("learner_group", "learner", "rl_module")
_OLD_STACK = ("algorithm_state.pkl", "policy_state.pkl", "policies", ".is_checkpoint")
_STEPS, _ITERATION = "num_env_steps_sampled_lifetime", "training_iteration"


def is_checkpoint(folder: Path) -> bool:
    """Whether a folder is a checkpoint of RLlib's, of whichever API stack."""
    names = (CONSTRUCTOR, "rllib_checkpoint.json", *_OLD_STACK[:2], _OLD_STACK[3])
    return any(os.path.isfile(folder / name) for name in names)


def require_new_stack(folder: Path) -> None:
    """Refuses a checkpoint that holds no RLModule."""
    if (folder / MODULES).is_dir() or any(folder.glob("module_state.*")):
        return
    if any((folder / name).exists() for name in _OLD_STACK) and not (folder / CONSTRUCTOR).exists():
        raise InputError(
            f"{folder} is a checkpoint of RLlib's old API stack, which has no RLModule. Load it "
            "with the Ray that wrote it, and export it with `policy.export_model(path, onnx=17)` "
            "or give a function that calls `compute_single_action`."
        )
    raise InputError(
        f"{folder} has no {MODULES}, so it is incomplete or only a part. Give the whole folder "
        "that `Algorithm.save_to_path` or Tune wrote."
    )


def tune_checkpoints(folder: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Returns the checkpoints of a Tune experiment or trial, each with its labels."""
    if is_checkpoint(folder):
        return []
    found = [*folder.glob("checkpoint_*"), *folder.glob("*/checkpoint_*")]
    paths = sorted(filter(is_checkpoint, found), key=lambda path: natural_key(str(path)))
    steps = {trial: _steps(trial) for trial in {path.parent for path in paths}}
    labelled = []
    for path in paths:
        trial = path.parent.resolve().name
        algorithm = re.match(r"([A-Za-z0-9]+)_.*[0-9a-f]{5}_\d{5}", trial)
        labels = {"algorithm": algorithm and algorithm[1], "run": trial}
        labelled.append((path, labels | {"step": steps[path.parent].get(_iteration(path))}))
    return labelled


def _steps(trial: Path) -> dict[int, int]:
    """Returns the environment steps that a trial had taken by each iteration, as far as logged."""
    steps = {}
    with suppress(OSError), (trial / "result.json").open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError, OverflowError):
                result = parse_json(line)
                steps[int(result[_ITERATION])] = int(result[_STEPS])
    return steps


def _iteration(checkpoint: Path) -> Any:
    with suppress(ValueError, LookupError, TypeError):
        state = read_pickle(read_bytes(checkpoint / "algorithm_state.pkl", 256 * MIB))
        return int(state[_ITERATION])
    return None
