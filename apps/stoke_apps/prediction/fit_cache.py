"""Fits that were made on the spot, kept in the user's cache folder. Any of them can be deleted, and is made again."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from stoke_common import VERSION
from stoke_common.console import StokeError, log
from stoke_common.facts import Facts
from stoke_train.runs.tensors import Tensors, Writer, read_tensors

_KEPT = 20  # those that were used last


class Fit(NamedTuple):
    weights: Tensors  # none, where the rule did better
    temperature: float  # of whichever did better
    mrr: float  # on the held-out facts
    mrr_of_rule: float


def cached_fit(facts: Facts, recipe: Any, fit: Callable[[], Fit]) -> Fit:
    """Return the fit from the cache, or make it and keep it there.

    `recipe` is all else that the fit depends on, in a form that JSON can hold.
    """
    digest = hashlib.sha256(json.dumps([VERSION, recipe], sort_keys=True).encode())
    digest.update(facts.to_array().astype("<i4").tobytes())
    key = digest.hexdigest()
    folder = Path(os.environ.get("STOKE_CACHE") or user_cache_path("stoke-tkg")).expanduser() / "fits"
    path = folder / f"{key}.safetensors"
    with suppress(OSError, StokeError, KeyError, ValueError):  # it is missing or damaged
        weights, metadata = read_tensors(path, key, "")
        with suppress(OSError):
            path.touch()
        return Fit(weights, **json.loads(metadata["figures"]))
    made = fit()
    figures = {name: value for name, value in made._asdict().items() if name != "weights"}
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # weights tell of the facts
        Writer(key, background=False, remedy="Make room there.").write(
            path, made.weights, {"figures": json.dumps(figures)}
        )
    except (OSError, StokeError):
        log.warning("The fit cannot be kept in %s, so it is made each time. Set STOKE_CACHE to another folder.", folder)
    with suppress(OSError):
        ours = folder.glob("[0-9a-f]" * len(key) + ".safetensors")
        for old in sorted(ours, key=lambda file: file.stat().st_mtime_ns)[:-_KEPT]:
            old.unlink()
    return made
