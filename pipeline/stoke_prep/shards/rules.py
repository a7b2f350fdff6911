"""Checking rows against the rules of docs/format.md, and against what a query may see."""

from collections.abc import Iterator

import numpy as np

from stoke_common.arrays import Bools, Ints, find_sorted, offsets_of, owners
from stoke_common.facts import Facts
from stoke_common.intervals import Holding, Intervals, interval_hashes
from stoke_common.packed_ids import fact_hashes
from stoke_common.true_answers import Lists, question_hashes
from stoke_prep.shards.batch import CLS, FIRST_ENTITY, MASK, SEP, Batch
from stoke_prep.shards.catalog import Catalog
from stoke_prep.shards.manifest import Manifest

_Faults = Iterator[tuple[str, Ints]]  # each rule, and the rows that break it. A rule may rely on those before it.
_SHORTEST_TREE = 5


class KnownFacts:
    """A folder's facts in both directions, as sorted hashes, and a checksum of the answers to each question."""

    def __init__(self, catalog: Catalog) -> None:
        facts = {split: Facts.from_array(catalog.facts(split, inverses=True)) for split in catalog.manifest.shards}
        self.of_split = {split: np.sort(fact_hashes(of_split)) for split, of_split in facts.items()}
        everything = Facts.concatenate(facts.values())
        self.of_any_split, distinct = np.unique(fact_hashes(everything), return_index=True)
        self.visible = self.of_split["train"] if catalog.manifest.visibility.split else self.of_any_split

        self._holding = None
        if catalog.manifest.has_intervals:
            self._holding = Holding(catalog.intervals().in_both_directions(catalog.manifest.num_relations))
            self.of_split = {
                split: np.sort(_hashes(catalog.intervals(split).in_both_directions(catalog.manifest.num_relations)))
                for split in facts
            }

        # Each entity gets a random number. A set of entities has their sum as its checksum, which may overflow.
        self._number = np.random.default_rng(0).integers(2**63, size=catalog.manifest.num_entities)
        questions = question_hashes(everything[distinct], ["object"])
        order = np.argsort(questions)
        self._questions = questions[order]  # each as often as it has answers
        self._checksums = offsets_of(self._number[everything.object[distinct[order]]])

    def lists_every_answer(self, batch: Batch) -> Bools:
        """Return whether each row's answer and its other answers are just the true answers to its question."""
        of_others = Lists(batch.other_offsets, batch.other_answers).sums(self._number[batch.other_answers])
        if self._holding:
            offsets, holding, _ = self._holding.others(batch.queries.as_facts())
            return np.asarray(of_others == Lists(offsets, holding).sums(self._number[holding]))
        question = question_hashes(batch.queries.as_facts(), ["object"])
        first = np.searchsorted(self._questions, question, "left")
        end = np.searchsorted(self._questions, question, "right")
        is_equal: Bools = of_others + self._number[batch.answer] == self._checksums[end] - self._checksums[first]
        return is_equal


def first_fault(
    batch: Batch, is_unlisted: Bools, split: str, manifest: Manifest, known: KnownFacts | None
) -> tuple[str, int] | None:
    """Return what is wrong, and in which row of the batch. Without `known`, rows are not compared with the facts."""
    checks = [_of_queries(batch, manifest), _of_trees(batch, manifest), _of_leaks(batch, split, manifest)]
    if known:
        checks.append(_of_facts(batch, split, manifest, known))
    if known and split != "train":
        checks.append(_of_other_answers(batch, is_unlisted, known))
    for rules in checks:
        for rule, rows in rules:
            if len(rows):
                return rule, int(rows[0])
    return None


def _rows(is_wrong: Bools, offsets: Ints) -> Ints:
    """Return the rows of some items, which `offsets` divides among the rows."""
    return np.asarray(np.searchsorted(offsets, np.flatnonzero(is_wrong), side="right") - 1)


def _outside(values: Ints, size: Ints | int) -> Bools:
    return (values < 0) | (values >= size)


def _of_queries(batch: Batch, manifest: Manifest) -> _Faults:
    entities = manifest.num_entities
    sizes = {
        "subject": entities,
        "relation": 2 * manifest.num_relations,
        "time": manifest.time.steps,
        "answer": entities,
    }
    for name, size in sizes.items():
        yield f"its {name} is not from 0 to {size - 1}", np.flatnonzero(_outside(getattr(batch, name), size))
    others = batch.other_answers
    offsets = batch.other_offsets
    yield "one of its other_answers is no entity", _rows(_outside(others, entities), offsets)
    yield (
        "its other_answers include its own answer",
        _rows(others == np.repeat(batch.answer, np.diff(offsets)), offsets),
    )
    is_no_higher = np.zeros(len(others) + 1, bool)
    is_no_higher[1:-1] = others[1:] <= others[:-1]
    is_no_higher[offsets] = False  # the first of a list has none before it
    yield "its other_answers do not ascend", _rows(is_no_higher, offsets)
    if candidates := batch.candidates:
        yield "one of its candidates is no entity", _rows(_outside(candidates.entity, entities), candidates.offsets)


def _of_trees(batch: Batch, manifest: Manifest) -> _Faults:
    tokens = batch.tokens
    offsets = batch.offsets
    lengths = batch.lengths
    first = offsets[:-1]
    last = offsets[1:] - 1
    first_relation = FIRST_ENTITY + manifest.num_entities
    longest = manifest.tree.longest(manifest.time.steps)
    yield (
        f"its tree has fewer than {_SHORTEST_TREE} tokens, or more than the {longest} that the manifest allows",
        np.flatnonzero((lengths < _SHORTEST_TREE) | (lengths > longest)),
    )
    yield (
        "a token is not of this dataset",
        _rows(_outside(tokens, first_relation + 2 * manifest.num_relations), offsets),
    )
    yield "its tree does not run from [CLS] to [SEP]", np.flatnonzero((tokens[first] != CLS) | (tokens[last] != SEP))
    yield "its mask_position is outside its tree", np.flatnonzero(_outside(batch.mask_position - 3, lengths - 4))
    mask = first + batch.mask_position
    yield "[MASK] is not at its mask_position", np.flatnonzero(tokens[mask] != MASK)
    yield "[MASK] does not follow its relation", np.flatnonzero(tokens[mask - 1] != first_relation + batch.relation)

    is_relation = tokens >= first_relation
    is_object = np.roll(is_relation, 1)
    is_no_entity = is_object & (is_relation | (tokens < FIRST_ENTITY))
    is_no_entity[mask] = False
    yield "a relation is not followed by an entity", _rows(is_no_entity, offsets)
    is_subject = ~(is_relation | is_object)
    is_subject[first] = False
    is_subject[last] = False
    yield "its tree does not start with its subject", np.flatnonzero(~is_subject[first + 1])
    subjects = np.flatnonzero(is_subject)
    row = owners(np.diff(np.searchsorted(subjects, offsets)))
    yield "a layer does not start with its subject", row[tokens[subjects] != FIRST_ENTITY + batch.subject[row]]
    yield "a layer has no branch", row[~is_relation[subjects + 1]]

    def counted_in_tree(is_counted: Bools) -> Ints:
        total = np.cumsum(is_counted, dtype=np.int32)
        return total - np.repeat(total[first], lengths)

    position = 3 * counted_in_tree(is_subject) - 2 * is_subject.view(np.int8) - is_relation
    position[last] += 1
    yield "its temporal_index does not follow its layers", _rows(batch.temporal_index != position, offsets)
    in_branch = is_relation | is_object
    yield (
        "its branch_id does not count its branches",
        _rows(batch.branch_id != counted_in_tree(is_relation) * in_branch, offsets),
    )
    shift = batch.displacement
    yield "[CLS], [MASK] or [SEP] has a displacement", np.flatnonzero(shift[first] | shift[mask] | shift[last])
    yield "the tokens of a layer differ in displacement", _rows(in_branch & (shift != np.roll(shift, 1)), offsets)
    yield "its layers do not run from past to future", row[1:][(np.diff(shift[subjects]) <= 0) & (np.diff(row) == 0)]
    window = manifest.tree.window
    if window is not None:
        yield f"a layer lies outside the window of {window}", row[abs(shift[subjects].astype(np.int64)) > window]
    time = batch.time[row] + shift[subjects].astype(np.int64)
    yield "a layer lies outside the data's steps", row[_outside(time, manifest.time.steps)]


def _of_leaks(batch: Batch, split: str, manifest: Manifest) -> _Faults:
    if manifest.visibility.sees_only_the_past:
        row, _, _, shift = batch.branches(manifest.num_entities)
        yield (
            f"its tree has a fact that is not {manifest.horizon} step(s) old",
            row[shift > -manifest.visibility.horizon],
        )
    elif split == "train":
        at = np.flatnonzero((batch.displacement == 0) & (batch.tokens >= FIRST_ENTITY + manifest.num_entities))
        row = owners(np.diff(np.searchsorted(at, batch.offsets)))
        has_relation = batch.tokens[at] == FIRST_ENTITY + manifest.num_entities + batch.relation[row]
        yield (
            "its tree has its own fact",
            row[has_relation & (batch.tokens[at + 1] == FIRST_ENTITY + batch.answer[row])],
        )


def _of_facts(batch: Batch, split: str, manifest: Manifest, known: KnownFacts) -> _Faults:
    asked = batch.queries.as_facts()
    yield f"it is no {split} fact of facts.parquet", np.flatnonzero(_absent(asked, known.of_split[split]))
    row, relation, target, shift = batch.branches(manifest.num_entities)
    branches = Facts(batch.subject[row], relation, target, batch.time[row] + shift)
    kind = "train fact" if manifest.visibility.split else "fact"
    yield f"its tree has a branch that is no {kind} of facts.parquet", row[_absent(branches, known.visible)]


def _of_other_answers(batch: Batch, is_unlisted: Bools, known: KnownFacts) -> _Faults:
    """Yield the faults of the other answers.

    Only a list with a wrong checksum is looked up answer by answer, since a hub's lists are many and long.
    """
    wrong_rows = np.flatnonzero(~(is_unlisted | known.lists_every_answer(batch)))
    if batch.end is not None:
        yield "its other_answers are not those that hold in its steps", wrong_rows
    wrong = batch.take(wrong_rows)
    row = owners(np.diff(wrong.other_offsets))
    others = Facts(wrong.subject[row], wrong.relation[row], wrong.other_answers, wrong.time[row])
    yield "one of its other_answers is not true", wrong_rows[row[_absent(others, known.of_any_split)]]
    yield "its other_answers lack a true one", wrong_rows


def _absent(facts: Facts, hashes: Ints) -> Bools:
    if not len(hashes):
        return np.ones(len(facts), bool)
    return ~find_sorted(hashes, _hashes(facts))[1]


def _hashes(facts: Facts) -> Ints:
    return interval_hashes(facts) if isinstance(facts, Intervals) else fact_hashes(facts)
