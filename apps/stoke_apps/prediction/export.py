"""What is taken out of a run: its entity and relation vectors as Parquet, or its model without the facts."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from stoke_apps.prediction.model_card import model_card
from stoke_common.console import StokeError
from stoke_common.facts import SPLITS
from stoke_common.files import WriteError, replacing, write_json
from stoke_train.loading import best_model, model_class
from stoke_train.runs.checkpoint import read_weights
from stoke_train.runs.folder import BEST, DATASET, VECTORS, Run
from stoke_train.runs.model_folder import MODEL_RECORD, model_record
from stoke_train.runs.outputs import PARQUET, check_output
from stoke_train.runs.tensors import Writer

_CARD = "README.md"
_MODEL_FILES = (BEST, DATASET, _CARD, MODEL_RECORD)  # the record comes last, since it makes the folder a model
_STAGING = ".stoke-exporting"
_OPTIONS_KEPT = ("reader", "time_format", "time_zone", "two_sided")  # how facts and questions for it are read


@torch.no_grad()
def export_vectors(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> list[Path]:
    """Write `entity_vectors.parquet` and `relation_vectors.parquet` and return their paths.

    Each has `id`, `name` and `vector`; relations have `inverse_vector` too. The vectors are the encoder's token
    embeddings or, without an encoder, the copy heads' tables side by side.

    Args:
        run: The folder that training wrote.
        out: The folder to write to. By default the run's.
    """
    opened = Run(run)
    folder = opened.folder if out is None else Path(out)
    if folder.is_file():
        raise WriteError(f"Cannot write to {folder}: it is a file. Give --out a folder.")
    if folder.exists():
        for name in VECTORS:
            check_output(folder / name, PARQUET, opened.input_files)
    entities, relations = best_model(opened).vectors()
    forward, inverse = relations.chunk(2)
    folder.mkdir(parents=True, exist_ok=True)
    return [
        _write(folder / VECTORS[0], opened.entities, vector=entities),
        _write(folder / VECTORS[1], opened.relations, vector=forward, inverse_vector=inverse),
    ]


def export_model(run: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Path:
    """Write a run's best weights as a model folder, which has no facts, ranks or paths. Returns the folder.

    It has the settings, the names that the weights need and a model card. A forecaster needs no names.

    Args:
        run: The folder that training wrote.
        folder: A new or empty folder.
    """
    opened = Run(run)
    folder = Path(folder)
    _check_empty(folder)
    if not opened.has(BEST):
        raise StokeError(f"{opened.folder} has no {BEST} yet. Finish an epoch with `stoke-train --resume`.")
    weights = read_weights(opened)
    has_names = not model_class(opened.settings).takes_new_relations
    entities, relations = (opened.entities, opened.relations) if has_names else ([], [])
    record = model_record(opened, entities, relations)
    manifest = replace(
        opened.manifest,
        num_entities=len(entities),
        num_relations=len(relations),
        inputs={},
        shards={split: [] for split in SPLITS},
        tables={},
        options={name: opened.manifest.options.get(name) for name in _OPTIONS_KEPT},
        statistics={},
        headers={},
        extends=[],
    )
    card = model_card(opened, has_names)
    with _staging(folder) as new:
        Writer(record["id"], background=False, remedy="Make room, and export again.").write(
            new / BEST, weights.tensors, weights.metadata, unchecked=weights.tensors
        )
        manifest.write(new / DATASET)
        with replacing(new / _CARD) as partial:
            partial.write_text(card, encoding="utf-8")
        write_json(new / MODEL_RECORD, record)
    return folder


def _check_empty(folder: Path) -> None:
    """Refuse a folder that holds files.

    Hidden files do not count, such as those of a fresh clone. Nor do those of an export that did not end.
    """
    names = {path.name for path in folder.glob("[!.]*")}
    if (folder / _STAGING / MODEL_RECORD).exists():
        names -= set(_MODEL_FILES)
    if folder.is_file() or names:
        raise WriteError(f"{folder} is there already, and not an empty folder. Give --model a new one.")


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to write a model in. Its files move to `folder` once all are whole."""
    new = folder / _STAGING
    for name in _MODEL_FILES:
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
    except BaseException:
        shutil.rmtree(new, ignore_errors=True)
        raise
    for name in _MODEL_FILES:
        (new / name).replace(folder / name)
    shutil.rmtree(new, ignore_errors=True)


def _write(path: Path, names: list[str], **vectors: Tensor) -> Path:
    columns = {}
    for name, matrix in vectors.items():
        numbers = matrix.detach().numpy().ravel()
        columns[name] = pa.FixedSizeListArray.from_arrays(numbers, matrix.shape[1])
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(pa.table({"id": np.arange(len(names), dtype=np.int32), "name": names, **columns}), file)
    return path
