"""What earlier releases left out of a run folder. No other code of the trainer knows that there were any.

A stored run never takes a setting from its default, so defaults are free to change. When a release adds a setting,
give it a line here, with the value under which an older run is the model that it was. No value here ever changes.
"""

from typing import Any

from stoke_prep.shards import Manifest

_FIRST_COPY_FEATURES = {
    "facts_within_0": 0.5,
    "facts_within_2": 1.2,
    "facts_within_10": 2.0,
    "facts_within_60": 3.0,
    "facts": 4.5,
    "facts_as_answer": 1.5,
    "facts_with_subject": 1.0,
    "is_subject": 0.0,
    "paths_via_rare": 1.0,
    "paths_via_recent": 1.0,
    "paths_both_today": 0.2,
    "paths_today": 0.2,
    "paths_near": 0.2,
    "paths_via_partner": 0.2,
    "paths_as_asked": 0.2,
    "answer_today": 0.2,
    "answer_nearby": 0.2,
    "asked_of_subject": 0.2,
    "inverse_of_subject": 0.2,
}
_FIRST_BUILT_IN = "a1496135673d"
_UNKNOWN_SPLIT = {"digest": None, "grid": None, "first": 0, "last": 0, "seed": 0, "dated": True, "highest_draw": 0}
_SETTINGS = {
    "table_rate": 1.0,
    "pass_through": False,
    "trunk_gate": False,
    "tied": False,
    "role_segments": False,
    "average": 0.0,
    "packed": True,
    "start": "random",
    "optimizer": "adamw",
}
_DEFINITION: dict[str, Any] = {
    "calibrated": False,
    "farthest": 4096,
    "pruned": True,
    "class_name": None,
    "model_args": {},
    "features": list(_FIRST_COPY_FEATURES),
    "centres": list(_FIRST_COPY_FEATURES.values()),
    "reaches": [0, 2, 10, 60],
    "distances": [1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 22, 32, 48, 72, 110, 170, 260, 400, 750, 1500, 6000, 50000],
    "path_reach": 3,
    "crowd": 512,
}


def upgrade(record: dict[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return the content of any release's `run.json`, with every key of this release. `manifest` is the run's own.

    It may gain settings of other families of model, which are passed over.
    """
    of_forecaster = {
        "candidate_features": manifest.features,
        "query_features": manifest.query_features,
        "built_in_id": _FIRST_BUILT_IN if record["settings"].get("start") == "built-in" else None,
    }
    # A forecast's temperature has always been fitted, whatever its run recorded.
    of_task = {"calibrated": True} if manifest.visibility.sees_only_the_past else {}
    is_model_folder = "entities" in record
    started_from_folder = record["settings"].get("start", "random") not in ("random", "built-in")
    inherited = {"splits": [_UNKNOWN_SPLIT] if is_model_folder or started_from_folder else [], "sha256": None}
    upgraded = {"id": "", "rows": {}, "source": None, "inherited": inherited} | record
    upgraded["settings"] = _SETTINGS | record["settings"]
    upgraded["definition"] = _DEFINITION | of_forecaster | record.get("definition", {}) | of_task
    return upgraded


def upgrade_weights(metadata: dict[str, str]) -> dict[str, str]:
    """Return the metadata of a safetensors file, as this release writes it.

    The first release wrote no run's id, and then no checksum is asked for.
    """
    return {"run": ""} | metadata


def upgrade_ranks(metadata: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the metadata of a file of ranks, as this release writes it.

    The second release did not say which run wrote it, or digest unordered facts.
    """
    return {b"stoke.origin": b'{"unordered_data": null, "run": null}', b"stoke.notes": b"{}"} | metadata
