"""A forecaster's inputs. A *slot* is one candidate of one query. B queries, S slots."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stoke_common.arrays import Ints, find_sorted, owners
from stoke_common.packed_ids import pack_cell
from stoke_prep.shards import Batch, Manifest, StokeError


class ForecastInputs(NamedTuple):
    features: Tensor  # [S, features], as bytes
    query_features: Tensor  # [B, query features]
    row: Tensor  # [S], ascending
    column: Tensor  # [S]: its place in its row
    entity: Tensor  # [S]
    relation: Tensor  # [B]
    widest: int  # the most slots in a row


class Target(NamedTuple):
    """Only the loss reads this."""

    column: Tensor  # [B]: the answer's, or `widest` for someone else
    is_other: Tensor  # [S]: whether it is another true answer
    answers: Tensor  # [B]: how many are true


class FeatureColumns(NamedTuple):
    """Where the features that a model reads are, among those of its rows. None where they are all, in their order."""

    of_candidate: Ints | None
    of_query: Ints | None

    @classmethod
    def find(cls, manifest: Manifest, candidate_features: Sequence[str], query_features: Sequence[str]) -> Self:
        return cls(_columns(manifest.features, candidate_features), _columns(manifest.query_features, query_features))


def _columns(stored: list[str], wanted: Sequence[str]) -> Ints | None:
    if missing := [name for name in wanted if name not in stored]:
        raise StokeError(
            f"The model reads features that these shards lack: {', '.join(missing)}. Build them again with --overwrite."
        )
    return None if stored == list(wanted) else np.array([stored.index(name) for name in wanted])


def forecast_inputs(batch: Batch, columns: FeatureColumns) -> ForecastInputs:
    assert batch.candidates is not None
    offsets, entity, features, query_features = batch.candidates
    if columns.of_candidate is not None:
        features = features.take(columns.of_candidate, axis=1)
    if columns.of_query is not None:
        query_features = query_features.take(columns.of_query, axis=1)
    lengths = np.diff(offsets)
    row = owners(lengths)
    return ForecastInputs(
        features=torch.from_numpy(np.require(features, requirements="W")),
        query_features=torch.tensor(query_features),
        row=torch.from_numpy(row),
        column=torch.from_numpy(np.arange(len(row)) - offsets[row]),
        entity=torch.tensor(entity, dtype=torch.long),
        relation=torch.tensor(batch.relation, dtype=torch.long),
        widest=int(lengths.max()),
    )


def target(batch: Batch, inputs: ForecastInputs) -> Target:
    row = inputs.row.numpy()
    entity = inputs.entity.numpy()
    column = np.full(len(batch), inputs.widest)
    is_answer = entity == batch.answer[row]
    column[row[is_answer]] = inputs.column.numpy()[is_answer]
    is_other = np.zeros(len(row), bool)
    if len(batch.other_answers):
        others = pack_cell(owners(np.diff(batch.other_offsets)), batch.other_answers)
        _, is_other = find_sorted(others, pack_cell(row, entity))
    answers = 1 + np.diff(batch.other_offsets).astype(np.float32)
    return Target(torch.from_numpy(column), torch.from_numpy(is_other), torch.from_numpy(answers))
