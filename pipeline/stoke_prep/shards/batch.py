"""Queries and their trees as NumPy arrays. Shapes: B queries, N tokens in all, L tokens in the longest tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoke_common.arrays import Ints, offsets_of, owners, ranges
from stoke_common.facts import Queries
from stoke_common.intervals import INTERVAL_COLUMNS, IntervalQueries

PAD, CLS, SEP, MASK = range(4)
FIRST_ENTITY = 4

QUERY_COLUMNS = ("subject", "relation", "time", "answer", "mask_position")
TREE_COLUMNS = ("tokens", "temporal_index", "displacement", "branch_id")


class PaddedTrees(NamedTuple):
    """`tokens`, `temporal_index`, `displacement` and `branch_id` are [batch, length], with 0 past a tree's end."""

    tokens: Ints
    temporal_index: Ints
    displacement: Ints
    branch_id: Ints


class Branches(NamedTuple):
    """The facts in a batch's trees, in order, as ids. The queries' own branches are left out.

    Each has its `row`, `relation`, `object` and `displacement`.
    """

    row: Ints
    relation: Ints
    object: Ints
    displacement: Ints


class Candidates(NamedTuple):
    """The rows' candidates, ragged: row `i` has `entity[offsets[i]:offsets[i + 1]]`.

    `features` has a row of bytes for each candidate, and `query_features` for each query. The manifest names them.
    """

    offsets: Ints  # [B + 1]
    entity: Ints  # [C]
    features: NDArray[np.uint8]  # [C, features]
    query_features: NDArray[np.uint8]  # [B, query features]

    def take(self, rows: Ints) -> "Candidates":
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        index = ranges(self.offsets[rows], lengths)
        return Candidates(
            offsets_of(lengths), self.entity[index], self.features.take(index, 0), self.query_features[rows]
        )

    @staticmethod
    def concatenate(parts: Sequence["Candidates"]) -> "Candidates":
        if len(parts) == 1:
            return parts[0]
        offsets, *columns = zip(*parts, strict=True)
        counts = np.concatenate([np.diff(part) for part in offsets])
        return Candidates(offsets_of(counts), *map(np.concatenate, columns))


@dataclass(frozen=True)
class Batch:
    """Rows of a shard, ragged: row `i` has `tokens[offsets[i]:offsets[i + 1]]`.

    It has an array for each column of the format, and `other_offsets` parts `other_answers` in the same way. Where
    rows have candidates, as a forecast's do, `candidates` has their `Candidates`; otherwise it is None. So are
    `end` and `bounds`, unless the rows ask about intervals.
    """

    subject: Ints  # [B]
    relation: Ints  # [B]
    time: Ints  # [B]
    answer: Ints  # [B]
    mask_position: Ints  # [B]
    offsets: Ints  # [B + 1]
    tokens: Ints  # [N]
    temporal_index: Ints  # [N]
    displacement: Ints  # [N]
    branch_id: Ints  # [N]
    other_offsets: Ints  # [B + 1], into other_answers
    other_answers: Ints
    candidates: Candidates | None = None
    end: Ints | None = None  # [B]
    bounds: Ints | None = None  # [B]

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def queries(self) -> Queries:
        if self.end is None or self.bounds is None:
            return Queries(self.subject, self.relation, self.answer, self.time)
        return IntervalQueries(self.subject, self.relation, self.answer, self.time, self.end, self.bounds)

    @property
    def query_columns(self) -> tuple[str, ...]:
        """Return the names of the columns that have one number for each row."""
        return QUERY_COLUMNS if self.end is None else (*QUERY_COLUMNS, *INTERVAL_COLUMNS)

    def take(self, rows: Ints) -> "Batch":
        """Return a copy of the `rows` with these numbers, in their order."""
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        others = self.other_offsets[rows + 1] - self.other_offsets[rows]
        index = ranges(self.offsets[rows], lengths)
        return Batch(
            **{name: getattr(self, name)[rows] for name in self.query_columns},
            **{name: getattr(self, name).take(index) for name in TREE_COLUMNS},
            offsets=offsets_of(lengths),
            other_offsets=offsets_of(others),
            other_answers=self.other_answers[ranges(self.other_offsets[rows], others)],
            candidates=self.candidates and self.candidates.take(rows),
        )

    @staticmethod
    def empty() -> "Batch":
        columns = dict.fromkeys((*QUERY_COLUMNS, *TREE_COLUMNS, "other_answers"), np.empty(0, np.int32))
        return Batch(**columns, offsets=np.zeros(1, np.int32), other_offsets=np.zeros(1, np.int32), candidates=None)

    @staticmethod
    def of_trees(trees: PaddedTrees, num_entities: int) -> "Batch":
        """Return the rows that have these trees. A tree tells neither its time nor its answer, so those are 0."""
        is_real = trees.tokens != PAD
        rows = np.arange(len(is_real))
        mask_position = (trees.tokens == MASK).argmax(axis=1)
        return Batch(
            subject=trees.tokens[:, 1] - FIRST_ENTITY,
            relation=trees.tokens[rows, mask_position - 1] - (FIRST_ENTITY + num_entities),
            time=np.zeros(len(rows), np.int32),
            answer=np.zeros(len(rows), np.int32),
            mask_position=mask_position,
            offsets=offsets_of(is_real.sum(axis=1)),
            **{name: column[is_real] for name, column in trees._asdict().items()},
            other_offsets=np.zeros(len(rows) + 1, np.int32),
            other_answers=np.empty(0, np.int32),
        )

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """Return the rows of all `batches`, in order."""
        if len(batches) == 1:
            return batches[0]
        names = (*batches[0].query_columns, *TREE_COLUMNS, "other_answers")
        candidates = [batch.candidates for batch in batches if batch.candidates]
        return Batch(
            candidates=Candidates.concatenate(candidates) if candidates else None,
            **{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names},
            offsets=offsets_of(np.concatenate([batch.lengths for batch in batches])),
            other_offsets=offsets_of(np.concatenate([np.diff(batch.other_offsets) for batch in batches])),
        )

    def padded(self, length: int | None = None) -> PaddedTrees:
        """Return the trees padded to `length`, or to the longest of them."""
        longest = int(self.lengths.max(initial=0))
        if length is not None and length < longest:
            raise ValueError(f"cannot pad a tree of {longest} tokens to {length}")
        real = np.arange(length or longest) < self.lengths[:, None]
        columns = np.zeros((len(TREE_COLUMNS), *real.shape), np.int32)
        for column, name in zip(columns, TREE_COLUMNS, strict=True):
            column[real] = getattr(self, name)
        return PaddedTrees(*columns)

    def branches(self, num_entities: int) -> Branches:
        """Return the facts in the trees.

        `num_entities` is the dataset's, and tells entities' tokens from relations'.
        """
        at = np.flatnonzero(self.tokens >= FIRST_ENTITY + num_entities)
        at = at[self.tokens[at + 1] != MASK]
        return Branches(
            row=owners(np.diff(np.searchsorted(at, self.offsets))),
            relation=self.tokens[at] - (FIRST_ENTITY + num_entities),
            object=self.tokens[at + 1] - FIRST_ENTITY,
            displacement=self.displacement[at],
        )

    def answer_in_tree(self) -> NDArray[np.bool_]:
        """Return [B]: whether the answer is the object of one of the tree's branches."""
        is_answer = (self.tokens == np.repeat(self.answer + FIRST_ENTITY, self.lengths)) & (self.branch_id > 0)
        return np.logical_or.reduceat(is_answer, self.offsets[:-1])

    def answer_in_candidates(self) -> NDArray[np.bool_]:
        """Return [B]: whether the answer is one of the row's candidates."""
        is_among = np.zeros(len(self), bool)
        if self.candidates:
            row = owners(np.diff(self.candidates.offsets))
            is_among[row[self.candidates.entity == self.answer[row]]] = True
        return is_among


def structural_mask(trees: PaddedTrees) -> NDArray[np.bool_]:
    """Return [B, L, L]: true where two tokens of one of `trees` see each other (Eq. 2). `[PAD]` sees itself alone."""
    branch = trees.branch_id
    layer = (trees.temporal_index + 2) // 3
    real = trees.tokens != PAD
    trunk = branch == 0
    same_branch = branch[:, :, None] == branch[:, None]
    same_layer = layer[:, :, None] == layer[:, None]
    either_is_in_trunk = trunk[:, :, None] | trunk[:, None]
    sees = same_branch | (same_layer & either_is_in_trunk)
    mask: NDArray[np.bool_] = (sees & real[:, :, None] & real[:, None]) | np.eye(branch.shape[1], dtype=bool)
    return mask
