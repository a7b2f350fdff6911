"""A run's entity and relation vectors as Parquet."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from stoke_prep.shards.batch import FIRST_ENTITY
from stoke_prep.shards.storage import replacing
from stoke_train.run import Run


@torch.no_grad()
def export_vectors(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> list[Path]:
    """Write `entity_vectors.parquet` and `relation_vectors.parquet` to `out`, by default the run's folder.

    Each has `id`, `name` and `vector`; relations have `inverse_vector` too. The vectors are the encoder's token
    embeddings or, without an encoder, the copy heads' tables side by side.
    """
    opened = Run(run)
    model, count = opened.best_model(), opened.manifest.num_entities
    if model.encoder is not None:
        tokens = model.encoder.embedding.token.weight[FIRST_ENTITY:]
        entities, relations = tokens[:count], tokens[count:]
    else:
        entities = torch.cat([head.entities() for head in model.heads], 1)
        relations = torch.cat([head.relation_table for head in model.heads], 1)
    forward, inverse = relations.chunk(2)
    folder = opened.folder if out is None else Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    return [
        _write(folder / "entity_vectors.parquet", opened.entities, vector=entities),
        _write(folder / "relation_vectors.parquet", opened.relations, vector=forward, inverse_vector=inverse),
    ]


def _write(path: Path, names: list[str], **vectors: Tensor) -> Path:
    columns = {name: pa.FixedSizeListArray.from_arrays(v.numpy().ravel(), v.shape[1]) for name, v in vectors.items()}
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(pa.table({"id": np.arange(len(names), dtype=np.int32), "name": names, **columns}), file)
    return path
