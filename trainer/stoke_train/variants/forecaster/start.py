"""The weights that a new forecaster starts from."""

from collections.abc import Mapping
from typing import Any

from stoke_common.console import log
from stoke_prep.shards import Manifest, StokeError
from stoke_train.config.families import BUILT_IN, RANDOM
from stoke_train.variants.forecaster import built_in


def starting_settings(values: Mapping[str, Any], given: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return where a forecaster starts, and the features that it reads: those of the built-in weights, or all."""
    from_random = {"start": RANDOM, "candidate_features": manifest.features, "query_features": manifest.query_features}
    if values.get("start") != BUILT_IN or manifest.has_intervals:
        return from_random
    head_size = built_in.RANKER_SHAPE["head_size"]
    if values.get("head_size", head_size) != head_size:
        if "start" in given:
            raise StokeError(f"--start {BUILT_IN} needs its own --head-size, {head_size}. Leave one out.")
        log.info("This --head-size is not the built-in model's, so training starts from random weights.")
        return from_random
    inputs = built_in.newest_for(manifest).ranker_inputs
    unread = [name for name in manifest.features if name not in inputs["candidate_features"]]
    unread += [name for name in manifest.query_features if name not in inputs["query_features"]]
    if unread:
        log.info("The built-in weights do not read %s. --start %s reads every feature.", ", ".join(unread), RANDOM)
    return inputs
