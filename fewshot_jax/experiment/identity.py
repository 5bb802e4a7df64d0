"""The config keys and data fingerprints that identify a run, and so its workdir."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

import jax

from fewshot_jax.config import completed
from fewshot_jax.config.history import flat
from fewshot_jax.config.idle import first_difference
from fewshot_jax.config.signature import SIGNATURE, agree
from fewshot_jax.errors import UserError
from fewshot_jax.learner import Variables
from fewshot_jax.runtime.user_code import names_code, short
from fewshot_jax.workdir import Workdir

Record = dict[str, Any]

# A run stays the same run when these change. What they name is known by fingerprint, so it may move.
_FREE_KEYS = ("train.steps", "data.name", "pretrain.workdir")
UNFITTED = "unfitted"  # In a record: the defaults that follow other keys, as they were before that.


def default_path(record: Record, seeds: int) -> Path:
    """The folder under runs/ that holds this run already, or else a new one."""
    config = record["config"]
    data = re.sub(r"\W+", "_", record["data"]["dataset"])[:40]
    stem = re.sub(r"\W+", "_", short(config["method"]["name"])) + f"-{data}-"
    for path in sorted(Path("runs").glob(stem + "[0-9a-f]" * 8)):
        found = Workdir(path).seeds()
        first = Workdir(path).for_seed(config["seed"]) if found else Workdir(path)
        with contextlib.suppress(UserError):
            if max(len(found), 1) == seeds and not _difference(record, first.record()):
                return path
    keys = {key: value for key, value in flat(completed(config)).items() if key not in _FREE_KEYS}
    described = json.dumps(
        [keys, _fingerprints(record), record.get(UNFITTED), record.get(SIGNATURE), seeds], sort_keys=True
    )
    return Path("runs", stem + hashlib.sha256(described.encode()).hexdigest()[:8])


def require_own(workdir: Workdir, record: Record) -> None:
    """Refuses a workdir that holds another run, or more steps of this one than it asks for."""
    if workdir.is_unused():
        return
    if difference := _difference(record, workdir.record()):
        raise UserError(f"{workdir.path} belongs to another config ({difference}): choose another workdir.")
    done = max(stage.latest.step() or 0 for stage in (workdir, workdir.pretraining))
    if done > record["config"]["train"]["steps"]:
        raise UserError(
            f"{workdir.path} has already trained for {done} steps: "
            "raise train.steps or choose another workdir."
        )


def fingerprint(variables: Variables) -> str:
    return hashlib.sha256(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(variables))).hexdigest()[:16]


def _difference(record: Record, stored: Record) -> str | None:
    """What tells the stored run from this one, if anything does."""
    ours, theirs = (flat(completed(each["config"])) for each in (record, stored))
    # A default that was fitted to each run is the same if it was so before that.
    defaults = record.get(UNFITTED, {})
    same = [key for key in defaults if stored.get(UNFITTED, {}).get(key, theirs.get(key)) == defaults[key]]
    same = [
        key for key in same if not names_code(str(theirs[key]))
    ]  # The run would take it over, and run it.
    if key := first_difference(ours, theirs | {key: ours[key] for key in (*_FREE_KEYS, *same)}):
        return f"{key} is {theirs.get(key)!r} there and {ours.get(key)!r} here"
    for (what, here), there in zip(
        _fingerprints(record).items(), _fingerprints(stored).values(), strict=True
    ):
        if here != there:
            return f"{what} is {there!r} there and {here!r} here"
    if record.get(SIGNATURE) and stored.get(SIGNATURE) and not agree(stored[SIGNATURE], record[SIGNATURE]):
        return "the method's code computed something else then"
    return None


def _fingerprints(record: Record) -> Record:
    return {
        "the data's fingerprint": record["data"]["fingerprint"],
        "the fingerprint of pretrain.workdir": record.get("start"),
    }
