"""A forecaster's inputs. A *slot* is one candidate of one query. B queries, S slots."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoke_prep.shards import Batch
from stoke_train.features.sparse import key


class ForecastInputs(NamedTuple):
    features: Tensor  # [S, features], as bytes
    query_features: Tensor  # [B, query features]
    row: Tensor  # [S], ascending
    column: Tensor  # [S]: its place in its row
    entity: Tensor  # [S]
    widest: int  # the most slots in a row


class Target(NamedTuple):
    """Only the loss reads this."""

    column: Tensor  # [B]: the answer's, or `widest` for someone else
    is_other: Tensor  # [S]: whether it is another true answer
    answers: Tensor  # [B]: how many are true


def forecast_inputs(batch: Batch) -> ForecastInputs:
    assert batch.candidates is not None
    offsets, entity, features, query_features = batch.candidates
    lengths = np.diff(offsets)
    row = np.repeat(np.arange(len(batch)), lengths)
    return ForecastInputs(
        features=torch.from_numpy(np.require(features, requirements="W")),
        query_features=torch.tensor(query_features),
        row=torch.from_numpy(row),
        column=torch.from_numpy(np.arange(len(row)) - offsets[row]),
        entity=torch.tensor(entity, dtype=torch.long),
        widest=int(lengths.max()),
    )


def target(batch: Batch, inputs: ForecastInputs) -> Target:
    row, entity = inputs.row.numpy(), inputs.entity.numpy()
    column, found = np.full(len(batch), inputs.widest), entity == batch.answer[row]
    column[row[found]] = inputs.column.numpy()[found]
    others = np.append(key(np.repeat(np.arange(len(batch)), np.diff(batch.other_offsets)), batch.other_answers), -1)
    slots = key(row, entity)
    is_other = others[np.searchsorted(others[:-1], slots)] == slots
    return Target(*map(torch.from_numpy, (column, is_other, 1 + np.diff(batch.other_offsets).astype(np.float32))))
