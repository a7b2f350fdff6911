"""The copy head: it scores each object of the tree from that object's branches, and other entities from a table.

Shapes: B queries, S slots, K outside candidates (see `candidates`), H head_size, D entity_size.
"""

import re
from collections import Counter
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_prep.shards import Manifest
from stoke_train.model.candidates import OUTSIDE_FEATURES, SLOT_FEATURES, TIMINGS, Outside, Sample, Slots
from stoke_train.model.counts import FEATURES
from stoke_train.settings import Settings


class Reading(NamedTuple):
    """What a head makes of a batch before it meets the outside candidates."""

    slot_logits: Tensor  # [S]
    vector: Tensor  # [B, D]
    gates: Tensor  # [B, OUTSIDE_FEATURES + 1]: a weight for each feature, and an offset


def _table(rows: int, width: int, std: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * std)


def _sum_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add(0, index, values)


def _max_by(values: Tensor, index: Tensor, floor: Tensor) -> Tensor:
    return floor.detach().scatter_reduce(0, index, values.detach(), "amax")


class NameWords(nn.Module):
    """The sum of a vector for each word of an entity's name that some other name has too."""

    words: Tensor
    starts: Tensor

    def __init__(self, names: list[str], width: int) -> None:
        super().__init__()
        split = [sorted(set(re.findall(r"[^\W_]+", name.lower()))) for name in names]
        shared = sorted(word for word, count in Counter(w for words in split for w in words).items() if count > 1)
        number = {word: i for i, word in enumerate(shared)}
        ids = [[number[word] for word in words if word in number] for words in split]
        self.register_buffer("words", torch.tensor([i for row in ids for i in row], dtype=torch.long), False)
        self.register_buffer("starts", torch.tensor([0, *map(len, ids)]).cumsum(0)[:-1], False)
        self.word_table = _table(len(shared) + 1, width, 0.05)

    def forward(self) -> Tensor:
        return F.embedding_bag(self.words, self.word_table, self.starts, mode="sum")


class CopyHead(nn.Module):
    def __init__(self, settings: Settings, manifest: Manifest, names: list[str] | None) -> None:
        super().__init__()
        hidden, width, branch = settings.head_size, settings.entity_size, settings.branch_size
        relations = 2 * manifest.num_relations
        self.entity_table = _table(manifest.num_entities, width, 0.05)
        self.names = None if names is None else NameWords(names, width)
        self.relation_table = _table(relations, width, 0.1)

        self.asked, self.stated = _table(relations, branch, 0.3), _table(relations, branch, 0.3)
        self.affinity = nn.Sequential(nn.Linear(3 * branch, hidden), nn.ReLU(), nn.Linear(hidden, branch))
        self.timing = _table(TIMINGS, branch, 0.1)

        self.query = nn.Linear(2 * width + FEATURES, hidden)
        self.context = nn.Linear(settings.hidden_size, hidden) if settings.layers else None
        self.slot = nn.Linear(branch + SLOT_FEATURES, hidden)
        self.attention = nn.Linear(hidden, 1)
        self.summary = nn.Linear(3 * width + 2 * hidden, 4 * hidden)
        self.outputs = nn.Linear(4 * hidden, width + hidden + OUTSIDE_FEATURES + 1)
        self.mix = nn.Linear(hidden, hidden)
        self.slot_logit = nn.Linear(hidden, 1)
        self.dropout = nn.Dropout(settings.head_dropout)
        self.entity_dropout = settings.entity_dropout

    def entities(self) -> Tensor:
        """[E, D]"""
        return self.entity_table if self.names is None else self.entity_table + self.names()

    def read(self, slots: Slots, table: Tensor, context: Tensor | None) -> Reading:
        """`table` is `entities()`, and `context` the encoder's state of `[MASK]`, if there is an encoder."""
        size, row = len(slots.subject), slots.row
        subject, objects = table.index_select(0, torch.cat([slots.subject, slots.entity])).split([size, len(row)])
        relation = self.relation_table.index_select(0, slots.relation)

        # A branch's vector is how its relation bears on the query's, times how its distance does.
        asked, stated = self.asked.index_select(0, slots.pair_query), self.stated.index_select(0, slots.pair_branch)
        affinity = F.softplus(self.affinity(torch.cat([asked, stated, asked * stated], 1)))
        timing = (3 * self.timing).exp()
        branches = affinity.index_select(0, slots.branch_pair) * timing.index_select(0, slots.branch_timing)
        evidence = _sum_by(branches, slots.branch_slot, len(row)).log1p()

        # The entity table memorises train facts, the query's own among them. Hiding it now and then keeps the rest
        # of the head from trusting it more than held-out queries can.
        seen = torch.ones(size, 1, device=table.device)
        if self.training:
            seen = seen.bernoulli(1 - self.entity_dropout)
        subject = self.dropout(subject) * seen
        query = self.query(torch.cat([subject, relation, slots.subject_features / 3], 1))
        if self.context is not None:
            query = query + self.context(context)
        x = (self.slot(torch.cat([evidence, slots.features / 3], 1)) + query.index_select(0, row)).relu()

        score = self.attention(x).squeeze(1).float()
        weight = (score - _max_by(score, row, score.new_zeros(size)).index_select(0, row)).exp()
        weight = (weight / (_sum_by(weight, row, size) + 1e-6).index_select(0, row))[:, None]
        likely = self.dropout(_sum_by(weight * objects, row, size)) * seen
        summary = torch.cat([subject, relation, likely, _sum_by(weight * x, row, size), query.relu()], 1)
        outputs = self.outputs(self.dropout(self.summary(summary).relu())).float()
        vector, rivals, gates = outputs.split([table.shape[1], x.shape[1], OUTSIDE_FEATURES + 1], 1)

        x = (self.mix(x) + rivals.index_select(0, row)).relu()
        with torch.autocast(x.device.type, enabled=False):
            logits = self.slot_logit(x.float()).squeeze(1) + (objects * vector.index_select(0, row)).sum(1)
        return Reading(logits, vector, gates)

    def outside_logits(self, reading: Reading, table: Tensor, outside: Outside) -> Tensor:
        """[B, K], in float32."""
        with torch.autocast(table.device.type, enabled=False):
            logits = torch.addmm(reading.gates[:, -1:], reading.vector, table.index_select(0, outside.entity).T)
            return logits + (reading.gates[:, None, :-1] @ outside.features.transpose(0, 1)).squeeze(1)

    def loss(self, slots: Slots, sample: Sample, context: Tensor | None) -> Tensor:
        """[B]: cross-entropy over the slots and the sampled outside candidates."""
        table = self.entities()
        reading = self.read(slots, table, context)
        inside, outside = reading.slot_logits, self.outside_logits(reading, table, sample.outside) + sample.correction
        top = _max_by(inside, slots.row, outside.amax(1))
        total = _sum_by((inside - top.index_select(0, slots.row)).exp(), slots.row, len(top))
        total = total + (outside - top[:, None]).exp().sum(1)
        return total.log() + top - torch.cat([inside, outside.flatten()]).index_select(0, sample.answer)
