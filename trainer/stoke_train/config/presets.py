"""The presets: what each changes of the defaults, which are the paper's."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stoke_train.config.families import BUILT_IN, OWN, RANDOM

if TYPE_CHECKING:
    from stoke_prep.shards import Manifest

_MOST_QUERIES_KEPT = 4_000_000  # past this, the copy head keeps counts alone, so memory stays flat
_FEW_QUERIES = 100_000
_SMALL: dict[str, Any] = {
    "encoder": RANDOM,
    "layers": 4,
    "hidden_size": 64,
    "attention_heads": 2,
    "intermediate_size": 128,
    "echo_init": True,
    "dropout": 0.0,
    "learning_rate": 2e-3,
    "schedule": "linear",
    "warmup": 0.05,
    "weight_decay": 0.1,
    "clip_norm": 1.0,
    "label_smoothing": 0.1,
}
_COPY = _SMALL | {"head": "copy", "layers": 0, "clip_norm": 0.0, "weight_decay": 0.3}
_WALKS = _SMALL | {"head": "walks", "layers": 0, "head_learning_rate": 6e-3, "head_dropout": 0.1, "average": 0.1}


def _paper(manifest: "Manifest") -> dict[str, Any]:
    return {"epochs": 50 if manifest.dataset == "icews14" else 30}


def _small(manifest: "Manifest") -> dict[str, Any]:
    return _SMALL | {"epochs": max(3, min(20, round(250_000 / manifest.rows("train"))))}


def _mini(manifest: "Manifest") -> dict[str, Any]:
    rows = manifest.rows("train")
    return _small(manifest) | {
        "layers": 3,  # the fewest through which another day's object reaches [MASK]
        "hidden_size": 128,
        "attention_heads": 4,
        "intermediate_size": 256,
        "trunk_gate": True,
        "role_segments": True,
        "tied": True,
        "batch_size": 256,
        "table_rate": 5.0,
        "weight_decay": 0.3,
        "label_smoothing": 0.2,
        "average": 0.2,
        "epochs": max(1, min(10, round(3000 / math.sqrt(rows)))),
    }


def with_pretrained_encoder(preset: str, values: Mapping[str, Any], layers: int) -> dict[str, Any]:
    """Return what a preset changes when --encoder names a BERT with so many layers.

    Only `mini` does not take them all.
    """
    if preset != "mini":
        return {}
    return {"layers": min(layers, values["layers"]), "pass_through": True, "learning_rate": 6e-4}


def _fast(manifest: "Manifest") -> dict[str, Any]:
    """Return the values of `fast`. With --layers it gets the encoder of `small`."""
    rows = manifest.rows("train")
    if manifest.has_intervals:
        batch_size = min(128, max(32, 2 ** round(math.log2(rows / 256))))
        epochs = max(1, min(12, round(200_000 / rows)))
        return _WALKS | {"batch_size": batch_size, "epochs": epochs, "members": 2 if rows <= _FEW_QUERIES else 1}
    if manifest.has_candidates:
        return _small(manifest) | {
            "head": "forecast",
            "layers": 0,
            "start": BUILT_IN if manifest.visibility.sees_only_the_past else RANDOM,
            "head_learning_rate": 4e-3,
            "burst_damping": 0.3,
            "batch_size": min(256, max(32, 2 ** round(math.log2(rows / 256)))),
            "epochs": max(2 if rows > 200_000 else 3, min(50, 12_800 // rows)),
            "members": 1 if rows > 200_000 else 2,
        }
    batch_size = min(256, max(32, 2 ** round(math.log2(rows / 256))))  # a small graph needs small ones, for the steps
    if rows <= _FEW_QUERIES:
        return _COPY | {"batch_size": batch_size, "epochs": max(4, min(50, 12_800 // rows)), "members": 3}
    return _COPY | {
        # The head learns most in its first few hundred steps. So a large graph gets few passes, at a higher rate.
        # That needs a longer warm-up, and less decay, since AdamW multiplies the decay by the rate.
        "batch_size": batch_size,
        "epochs": max(1, round(300_000 / rows)),
        "members": 1,
        "head_learning_rate": 2.5e-2,
        "warmup": 0.15,
        "weight_decay": 0.1,
        "entity_decay": 0.1,
        "negatives": 512,
        "head_size": 48,
        "branch_size": 32,
    }


def quick_fit_values(rows: int, manifest: "Manifest") -> dict[str, Any]:
    """Return the values of `fast` for the few steps that a prediction without a run can wait for.

    `rows` counts the train queries.
    """
    quick = {"preset": "fast", "epochs": 1, "batch_size": 128, "members": 1, "calibrated": True}
    if manifest.has_intervals:
        features = {"candidate_features": manifest.features, "query_features": manifest.query_features}
        return _WALKS | quick | features | {"batch_size": 64}
    return _COPY | quick | {"dated_paths": rows <= _MOST_QUERIES_KEPT}


def _own(manifest: "Manifest") -> dict[str, Any]:
    """Return the values for a user's model, of which we know nothing."""
    return _small(manifest) | {"head": OWN, "batch_size": 256, "learning_rate": 1e-2, "weight_decay": 0.01}


PRESETS = {"paper": _paper, "mini": _mini, "small": _small, "fast": _fast, OWN: _own}


def default_preset(manifest: "Manifest", on_gpu: bool) -> str:
    """Return the preset of a run that names none.

    Trees alone get the paper's method, at the size that the machine can train to its end.
    """
    if manifest.has_candidates:
        return "fast"
    return "paper" if on_gpu else "mini"


def preset_values(preset: str, manifest: "Manifest") -> dict[str, Any]:
    shared = {"calibrated": True, "dated_paths": manifest.rows("train") <= _MOST_QUERIES_KEPT}
    return shared | PRESETS[preset](manifest)
