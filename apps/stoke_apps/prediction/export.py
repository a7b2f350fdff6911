"""A run's entity and relation vectors as Parquet."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from stoke_common.files import WriteError, replacing
from stoke_train.loading import best_model
from stoke_train.runs.folder import VECTORS, Run
from stoke_train.runs.outputs import PARQUET, check_output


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
            check_output(folder / name, PARQUET)
    entities, relations = best_model(opened).vectors()
    forward, inverse = relations.chunk(2)
    folder.mkdir(parents=True, exist_ok=True)
    return [
        _write(folder / VECTORS[0], opened.entities, vector=entities),
        _write(folder / VECTORS[1], opened.relations, vector=forward, inverse_vector=inverse),
    ]


def _write(path: Path, names: list[str], **vectors: Tensor) -> Path:
    columns = {
        name: pa.FixedSizeListArray.from_arrays(v.detach().numpy().ravel(), v.shape[1]) for name, v in vectors.items()
    }
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(pa.table({"id": np.arange(len(names), dtype=np.int32), "name": names, **columns}), file)
    return path
