"""From a preset, the data and the user's flags to the settings of a run."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stoke_prep.shards import Manifest, StokeError
from stoke_train.model import pretrained
from stoke_train.settings import PRESETS, RANDOM, Execution, Settings

_MOST_QUERIES_KEPT = 4_000_000  # past this, the copy head keeps counts alone, so memory stays flat


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], Execution]:
    """Check the options that were given, and part them into settings and execution."""
    known = {field.name: field.metadata for kind in (Settings, Execution) for field in fields(kind)}
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"train() has no option {name!r}")
        rules = known[name]
        if "choices" in rules and value not in rules["choices"]:
            raise StokeError(f"{flag(name)} must be one of {', '.join(rules['choices'])}, not {value!r}.")
        if "least" in rules and not rules["least"] <= value < rules.get("below", math.inf):
            below = f" and below {rules['below']}" if "below" in rules else ""
            raise StokeError(f"{flag(name)} must be at least {rules['least']}{below}, not {value}.")
    execution = {field.name: given.pop(field.name) for field in fields(Execution) if field.name in given}
    return given, Execution(**execution)


def resolve(given: Mapping[str, Any], manifest: Manifest) -> Settings:
    preset = given.get("preset", "paper")
    values = PRESETS[preset] | _from_data(preset, manifest) | dict(given)
    values.setdefault("dated_paths", manifest.rows("train") <= _MOST_QUERIES_KEPT)
    encoder = values.get("encoder", Settings.encoder)
    if encoder != RANDOM and given.get("layers") != 0:
        values["echo_init"] = False
        for name, value in pretrained.shape(encoder).items():
            values[name] = given.get(name, value)
            if values[name] > value if name == "layers" else values[name] != value:
                raise StokeError(
                    f"{flag(name)} is {values[name]}, but {encoder} has {value}. "
                    f"Leave the flag out, or add --encoder {RANDOM}."
                )
    settings = Settings(**values)
    if settings.hidden_size % settings.attention_heads:
        raise StokeError("--hidden-size must be a multiple of --attention-heads.")
    if settings.head == "decoder" and not settings.layers:
        raise StokeError("The decoder needs an encoder: give --layers 1 or more, or --head copy.")
    if settings.head == "decoder" and settings.names:
        raise StokeError("--names belongs to the copy head: add --head copy, or use --preset fast.")
    if not settings.layers and (settings.absolute_positions or settings.full_attention):
        raise StokeError("--absolute-positions and --full-attention change the encoder: give --layers 1 or more.")
    return settings


def _from_data(preset: str, manifest: Manifest) -> dict[str, Any]:
    if preset == "paper":
        return {"epochs": 50} if manifest.dataset == "icews14" else {}
    rows = manifest.rows("train")
    if preset == "small":
        return {"epochs": max(3, min(20, round(250_000 / rows)))}
    # A small graph needs small batches to get enough steps. A large one needs fewer passes and heads.
    return {
        "batch_size": min(512, max(32, 2 ** round(math.log2(rows / 256)))),
        "epochs": max(1, min(4, round(1_500_000 / rows)), min(50, 12_800 // rows)),
        "members": max(1, min(3, round(1_500_000 / rows))),
    }
