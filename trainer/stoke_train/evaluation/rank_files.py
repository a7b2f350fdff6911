"""Each query's rank as a table, which says what was ranked and how, so that tables can be compared."""

import json
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common.arrays import Doubles
from stoke_common.facts import Queries
from stoke_common.files import replacing
from stoke_prep.shards import Catalog, StokeError
from stoke_train.runs.digests import ordered_digest, unordered_digest
from stoke_train.runs.upgrade import upgrade_ranks

_QUERY_IDS = ("subject", "relation", "time", "answer")
NAMED_QUERY = ("subject_name", "relation_name", "inverse", "time", "answer_name")  # the same under any ids
_SETUP_KEY = b"stoke.ranking"
_ORIGIN_KEY = b"stoke.origin"
_NOTES_KEY = b"stoke.notes"


class RankingSetup(NamedTuple):
    """What two rankings must share to be compared."""

    task: str
    data: str  # `ordered_digest`
    split: str
    filter: str

    @classmethod
    def of(cls, catalog: Catalog, split: str, filter: str) -> Self:
        manifest = catalog.manifest
        task = f"forecast {manifest.horizon} ahead" if manifest.horizon else "completion"
        return cls(task, ordered_digest(catalog), split, filter)


class RankFile(NamedTuple):
    table: pa.Table
    setup: RankingSetup
    unordered_data: str | None  # `unordered_digest`, where it is known
    run_id: str | None  # where a run wrote it into its own folder
    notes: dict[str, int]  # those of its `Overlap`, and how many queries a file of scores left `unanswered`


def rank_table(
    catalog: Catalog, setup: RankingSetup, queries: Queries, ranks: Doubles, run_id: str | None, notes: dict[str, int]
) -> pa.Table:
    num_relations = catalog.manifest.num_relations
    entities = pa.array(catalog.entities)
    steps, step_of_query = np.unique(queries.time, return_inverse=True)
    columns = {name: getattr(queries, name) for name in _QUERY_IDS} | {
        "rank": ranks,
        "subject_name": entities.take(queries.subject),
        "relation_name": pa.array(catalog.relations).take(queries.relation % num_relations),
        "inverse": queries.relation >= num_relations,
        "date": pa.array(map(catalog.manifest.time.label, steps)).take(step_of_query),
        "answer_name": entities.take(queries.answer),
    }
    origin = {"unordered_data": unordered_digest(catalog), "run": run_id}
    metadata = {_SETUP_KEY: json.dumps(setup._asdict()), _ORIGIN_KEY: json.dumps(origin), _NOTES_KEY: json.dumps(notes)}
    return pa.table(columns, metadata=metadata)


def queries_of(table: pa.Table) -> Queries:
    return Queries(**{name: table[name].to_numpy() for name in _QUERY_IDS})


def write_ranks(path: Path, table: pa.Table) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        pq.write_table(table, file, write_page_checksum=True)


def read_ranks(path: Path) -> RankFile:
    with path.open("rb") as file:
        try:
            table = pq.read_table(file, page_checksum_verification=True)
            metadata = upgrade_ranks(table.schema.metadata)
            origin = json.loads(metadata[_ORIGIN_KEY])
            setup = RankingSetup(**json.loads(metadata[_SETUP_KEY]))
            columns = list(dict.fromkeys([*_QUERY_IDS, *NAMED_QUERY, "rank"]))
            notes = dict(json.loads(metadata[_NOTES_KEY]))
            return RankFile(table.select(columns), setup, origin["unordered_data"], origin["run"], notes)
        except (pa.ArrowException, OSError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise StokeError(
                f"{path} is not a file of ranks from this release, or is damaged. Write it with stoke-eval --ranks."
            ) from error
