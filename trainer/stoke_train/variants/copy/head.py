"""The copy head: it scores each object of the tree from that object's branches, and other entities from their counts.

Shapes: B queries, S slots, K outside candidates (see `inputs`), D entity_size.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stoke_prep.shards import Manifest
from stoke_train.config.families import CopySettings
from stoke_train.variants.copy.inputs import FeatureNames, NegativeSample, Outside, Slots, timing_buckets
from stoke_train.variants.grouped import max_by, softmax_by, sum_by

_CELLS_IN_CACHE = 1 << 15  # (query, outside candidate) pairs that a CPU works on at once


class HeadState(NamedTuple):
    """What a head makes of a batch before it meets the outside candidates."""

    slot_logits: Tensor  # [S]
    gates: Tensor  # [B, ...]: the query's own weights for the outside candidates' features
    slot_terms: Tensor  # [S]: the entity term of each slot
    vector: Tensor  # [B, D]: times an entity's vector, it gives that term


def _table(rows: int, width: int, std: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * std)


def cross_entropy(inside: Tensor, outside: Tensor, row: Tensor, answer: Tensor) -> Tensor:
    top = max_by(inside, row, outside.amax(1))
    of_inside = sum_by((inside - top.index_select(0, row)).exp(), row, len(top))
    total = of_inside + (outside - top[:, None]).exp().sum(1)
    return total.log() + top - torch.cat([inside, outside.flatten()]).index_select(0, answer)


class NameWords(nn.Module):
    """The sum of a vector for each word of an entity's name that some other name has too."""

    words: Tensor
    starts: Tensor

    def __init__(self, names: list[str], width: int) -> None:
        super().__init__()
        split = [sorted(set(re.findall(r"[^\W_]+", name.lower()))) for name in names]
        uses = Counter(word for words in split for word in words)
        shared = sorted(word for word, count in uses.items() if count > 1)
        self.vocabulary = shared
        number = {word: i for i, word in enumerate(shared)}
        ids = [[number[word] for word in words if word in number] for words in split]
        self.register_buffer("words", torch.tensor([i for row in ids for i in row], dtype=torch.long), False)
        self.register_buffer("starts", torch.tensor([0, *map(len, ids)]).cumsum(0)[:-1], False)
        self.word_table = _table(len(shared) + 1, width, 0.05)

    def forward(self) -> Tensor:
        return F.embedding_bag(self.words, self.word_table, self.starts, mode="sum")


class CopyHead(nn.Module):
    """A logit has a structural part, which does not know which entity is which, and an entity term.

    The entity table memorises train facts, the query's own among them, so in training it looks better than it is.
    It is therefore fitted to what the structural part leaves over, sends no gradient to it, and counts only in part.
    """

    subject_centres: Tensor
    slot_centres: Tensor

    def __init__(self, settings: CopySettings, manifest: Manifest, names: list[str] | None, context_size: int) -> None:
        super().__init__()
        hidden = settings.head_size
        width = settings.entity_size
        branch = settings.branch_size
        relations = 2 * manifest.num_relations
        columns = FeatureNames.of(settings.inputs)
        centres = dict(zip(settings.inputs.features, settings.inputs.centres, strict=True))
        self.register_buffer("subject_centres", torch.tensor([centres[name] for name in columns.subject]), False)
        self.register_buffer("slot_centres", torch.tensor([centres[name] for name in columns.slot]), False)

        self.asked = _table(relations, branch, 0.3)
        self.stated = _table(relations, branch, 0.3)
        self.affinity = nn.Sequential(nn.Linear(3 * branch, 2 * branch), nn.ReLU(), nn.Linear(2 * branch, branch))
        # The channels start with every rate of forgetting, from none to all but the query's own step.
        bucket = timing_buckets(settings.inputs.distances).abs()[:, None]
        self.timing = nn.Parameter(
            torch.randn(len(bucket), branch) / 10 - bucket * torch.linspace(0, 1, branch) ** 3 / 2
        )

        self.query = nn.Linear(len(columns.subject), hidden)
        self.query_relation = _table(relations, hidden, 0.1)
        self.context = nn.Linear(context_size, hidden) if context_size else None
        self.slot = nn.Linear(branch + len(columns.slot), hidden)
        self.attention = nn.Linear(hidden, 1)
        self.outside = nn.Linear(len(columns.outside), settings.outside_size, bias=False)
        self.gate_sizes = [len(columns.outside), 1, settings.outside_size, settings.outside_size]
        outputs = hidden + sum(self.gate_sizes)
        self.summary = nn.Sequential(nn.Linear(2 * hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, outputs))
        self.mix = nn.Linear(hidden, hidden)
        self.slot_logit = nn.Linear(hidden, 1)

        self.entity_table = _table(manifest.num_entities, width, 0.05)
        self.relation_table = _table(relations, width, 0.1)
        self.names = None if names is None else NameWords(names, width)
        self.dropout = nn.Dropout(settings.head_dropout)
        self.vector = nn.Sequential(
            nn.Linear(3 * width, 4 * hidden), nn.ReLU(), self.dropout, nn.Linear(4 * hidden, width)
        )

    def entities(self) -> Tensor:
        """Return the entity table, [E, D]."""
        return self.entity_table if self.names is None else self.entity_table + self.names()

    def draw_dropout(self, size: int) -> list[Tensor]:
        """Return the masks of one step.

        They are drawn ahead, since heads that run side by side would draw in any order.
        """
        width = self.entity_table.shape[1]
        wide = self.vector.get_parameter("0.bias").numel()
        return [self.dropout(self.entity_table.new_ones(size, columns)) for columns in (width, width, wide)]

    def read(self, slots: Slots, table: Tensor, context: Tensor | None, masks: Sequence[Any] = (1, 1, 1)) -> HeadState:
        """Read the trees.

        `table` is `entities()`, and `context` the encoder's state of `[MASK]`, if there is an encoder.
        """
        size = len(slots.subject)
        row = slots.row

        # A branch's vector is how its relation bears on the query's, times how its distance does.
        asked = self.asked.index_select(0, slots.pair_query)
        stated = self.stated.index_select(0, slots.pair_branch)
        affinity = F.softplus(self.affinity(torch.cat([asked, stated, asked * stated], 1)))
        timing = (3 * self.timing).clamp(min=-30).exp()  # the floor keeps out subnormal numbers, which are slow
        branches = affinity.index_select(0, slots.branch_pair) * timing.index_select(0, slots.branch_timing)
        evidence = (sum_by(branches, slots.branch_slot, len(row)) + 0.03).log() / 2

        query = self.query((slots.subject_features - self.subject_centres) / 2)
        query = query + self.query_relation.index_select(0, slots.relation)
        if self.context is not None:
            query = query + self.context(context)
        x = self.slot(torch.cat([evidence, (slots.features - self.slot_centres) / 1.5], 1))
        x = (x + query.index_select(0, row)).relu()

        # Each slot is judged again, now against a summary of all its query's slots.
        pooled = sum_by(softmax_by(self.attention(x).squeeze(1), row, size) * x, row, size)
        summary, gates = self.summary(torch.cat([pooled, query.relu()], 1)).split([x.shape[1], sum(self.gate_sizes)], 1)
        logits = 2 * self.slot_logit((self.mix(x) + summary.index_select(0, row)).relu()).squeeze(1)

        subject, objects = table.index_select(0, torch.cat([slots.subject, slots.entity])).split([size, len(row)])
        likely = sum_by(softmax_by(logits.detach() / 2, row, size) * objects, row, size)
        relation = self.relation_table.index_select(0, slots.relation)
        hidden = self.vector[0](torch.cat([subject * masks[0], relation, likely * masks[1]], 1)).relu()
        vector = self.vector[3](hidden * masks[2])
        return HeadState(logits, gates, (objects * vector.index_select(0, row)).sum(1), vector)

    def outside_logits(self, state: HeadState, outside: Outside) -> Tensor:
        """Return [B, K]: the structural part, from a small network whose biases and output weights are the query's."""
        rows = max(1, _CELLS_IN_CACHE // len(outside.entity)) if state.gates.is_cpu else len(state.gates)
        blocks = state.gates.split(rows), outside.features.transpose(0, 1).split(rows)
        return torch.cat(list(map(self._outside_block, *blocks)))

    def _outside_block(self, gates: Tensor, features: Tensor) -> Tensor:
        linear, offset, bias, weight = gates.split(self.gate_sizes, 1)
        hidden = torch.baddbmm(bias[..., None], self.outside.weight.expand(len(bias), -1, -1), features).relu_()
        logits: Tensor = (linear[:, None] @ features + weight[:, None] @ hidden).squeeze(1) + offset
        return logits

    def loss(self, slots: Slots, sample: NegativeSample, context: Tensor | None, masks: list[Tensor]) -> Tensor:
        """Return [B]: cross-entropy over the slots and the sample, without and with the entity term."""
        table = self.entities()
        state = self.read(slots, table, context, masks)
        inside = state.slot_logits
        outside = self.outside_logits(state, sample.outside) + sample.correction
        terms = state.vector @ table.index_select(0, sample.outside.entity).T
        structural = cross_entropy(inside, outside, slots.row, sample.answer)
        whole = cross_entropy(inside.detach() + state.slot_terms, outside.detach() + terms, slots.row, sample.answer)
        return (structural + whole) / 2
