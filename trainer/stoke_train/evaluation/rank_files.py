"""Each query's rank as a table, which says what was ranked and how, so that tables can be compared."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from stoke_common.arrays import Ints
from stoke_common.files import replacing
from stoke_prep.shards import Catalog, StokeError
from stoke_train.runs.folder import content_digest

QUERY = ("subject", "relation", "time", "answer")
_KEY = b"stoke.ranking"


def protocol(catalog: Catalog, split: str, filter: str) -> dict[str, str]:
    """What two rankings must share to be compared."""
    horizon = catalog.manifest.horizon
    task = "completion" if horizon is None else f"forecast {horizon} ahead"
    return {"task": task, "data": content_digest(catalog), "split": split, "filter": filter}


def rank_table(catalog: Catalog, split: str, filter: str, queries: Ints, ranks: NDArray[np.float64]) -> pa.Table:
    """`queries` is [B, 4]: subject, relation, answer and time."""
    subject, relation, answer, time = queries.T
    inverse, stated = np.divmod(relation, catalog.manifest.num_relations)
    entities, (steps, step) = pa.array(catalog.entities), np.unique(time, return_inverse=True)
    columns = dict(zip(QUERY, (subject, relation, time, answer), strict=True)) | {
        "rank": ranks,
        "subject_name": entities.take(subject),
        "relation_name": pa.array(catalog.relations).take(stated),
        "inverse": inverse == 1,
        "date": pa.array(map(catalog.manifest.time.label, steps)).take(step),
        "answer_name": entities.take(answer),
    }
    return pa.table(columns, metadata={_KEY: json.dumps(protocol(catalog, split, filter))})


def write_ranks(path: Path, table: pa.Table) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(table, file, write_page_checksum=True)


def read_ranks(path: Path) -> tuple[pa.Table, dict[str, str]]:
    """The queries and ranks of a file, and its protocol."""
    with path.open("rb") as file:
        try:
            table = pq.read_table(file, page_checksum_verification=True)
            return table.select([*QUERY, "rank"]), dict(json.loads(table.schema.metadata[_KEY]))
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
            raise StokeError(
                f"{path} is not a file of ranks from this release, or is damaged. Write it with stoke-eval --ranks."
            ) from error
