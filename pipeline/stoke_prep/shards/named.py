"""Trees as a table of names and dates."""

import numpy as np
import pyarrow as pa

from stoke_common.arrays import Ints
from stoke_prep.shards.batch import Batch
from stoke_prep.shards.catalog import Catalog


def named_branches(catalog: Catalog, batch: Batch, rows: Ints) -> pa.Table:
    """`rows` has the number of each of the batch's queries in its split."""
    manifest, entities = catalog.manifest, pa.array(catalog.entities, pa.large_string())
    row, relation, target, displacement = batch.branches(manifest.num_entities)
    is_inverse, subject = relation >= manifest.num_relations, batch.subject[row]
    steps, step_of_branch = np.unique(batch.time[row] + displacement, return_inverse=True)
    return pa.table(
        {
            "query": rows[row].astype(np.int64),
            "subject": entities.take(np.where(is_inverse, target, subject)),
            "relation": pa.array(catalog.relations, pa.large_string()).take(relation % manifest.num_relations),
            "object": entities.take(np.where(is_inverse, subject, target)),
            "time": pa.array(map(manifest.time.label, steps), pa.large_string()).take(step_of_branch),
            "displacement": displacement,
            "inverse": is_inverse,
        }
    )
