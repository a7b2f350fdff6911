"""A new run that starts from a trained model (--start): what it keeps of the settings, and what it says of the data."""

from collections.abc import Mapping
from typing import Any

from stoke_common.console import log
from stoke_prep.shards import Shards, StokeError
from stoke_train.config.flags import flat, option
from stoke_train.runs.folder import Trained

# A model's settings that do not change what its weights mean.
_FREE = (
    "learning_rate", "table_rate", "dropout", "label_smoothing", "packed", "class_name", "model_args",
    "head_learning_rate", "head_dropout", "entity_decay", "entity_weight", "negatives", "dated_paths",
)  # fmt: skip


def kept_settings(source: Trained, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the model itself. The epochs, the batch size and the optimiser are its preset's for the new data."""
    settings = source.settings
    kept = {"preset": settings.run.preset, "head": settings.run.head, "layers": 0} | flat(settings.model)
    for name, value in given.items():
        if name not in _FREE and value != kept.get(name, value):
            raise StokeError(f"{option(name)} is {value}, but {source.name} has {kept[name]}. Leave the flag out.")
    return kept


def describe_start(source: Trained, shards: Shards, has_names: bool) -> None:
    ours, theirs = source.manifest, shards.manifest
    if has_names:
        entities = len(set(source.entities) & set(shards.entities))
        relations = len(set(source.relations) & set(shards.relations))
        log.info(
            "Starting from %s, which has %s of the %s entities and %s of the %s relations by name. "
            "Others get new rows.",
            source.name, *(f"{count:,}" for count in (entities, theirs.num_entities, relations, theirs.num_relations)),
        )  # fmt: skip
        if ours.time.unit != theirs.time.unit:
            log.warning("It learned distances in %ss, and these shards count %ss.", ours.time.unit, theirs.time.unit)
    else:
        log.info("Starting from %s, which has no weights for any one name.", source.name)
