"""TGB's files of negative samples, which list each query's candidates under TGB's own ids.

Such a file is a pickled dictionary. Its keys are `(subject, object, time)`, or in TGB 2.0 `(time, subject, relation)`.
"""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stoke_common.arrays import Ints, find_sorted, offsets_of
from stoke_common.facts import Facts, Queries
from stoke_common.files import sha256
from stoke_common.true_answers import Lists
from stoke_prep.shards import Catalog, StokeError

_ByQuery = dict[tuple[int, ...], Ints]
_PARTS_OF_ARRAYS = {"dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"}
_NO_ID = np.iinfo(np.int64).min


class _ArrayUnpickler(pickle.Unpickler):
    """A pickle can run any code. This one builds NumPy's numbers and arrays, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")  # as NumPy 1 named it
        if module in ("numpy", "numpy._core.multiarray", "numpy._core.numeric") and name in _PARTS_OF_ARRAYS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, which is not loaded")


def _read(path: Path) -> _ByQuery:
    with path.open("rb") as file:
        try:
            by_query = _ArrayUnpickler(file).load()
            lists: _ByQuery = {(int(a), int(b), int(c)): np.asarray(ids).ravel() for (a, b, c), ids in by_query.items()}
            if not lists or any(ids.dtype.kind not in "iuf" for ids in lists.values()):
                raise ValueError("it lists no ids")
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise StokeError(
                f"{path} is not one of TGB's files of negative samples ({error}). Those have names such as "
                "tgbl-wiki_test_ns_v2.pkl."
            ) from error
    return lists


class _Numbering(NamedTuple):
    """TGB's id for each of ours."""

    subject: Ints
    object: Ints
    relation: Ints | None  # with the inverses; None where the keys have an object in its place


class Negatives:
    """A file's candidates for the queries of one split.

    TGB's loaders number entities anew, each in its own way. The numbering is taken that finds every query in the file.
    """

    def __init__(self, path: Path, catalog: Catalog, split: str) -> None:
        self._lists = _read(path)
        self.id = sha256(path)[:12]
        self._num_entities = catalog.manifest.num_entities
        num_relations = catalog.manifest.num_relations
        facts = Facts.from_array(catalog.facts(split))
        keys = np.array(list(self._lists))
        self._steps = np.unique(facts.time)
        for numbering in _numberings(catalog, facts, keys):
            self._numbering = numbering
            self._times = np.unique(keys[:, 2 if numbering.relation is None else 0])  # one for each of our steps
            if len(self._times) == len(self._steps) and self._has_all(facts.as_queries()):
                break
        else:
            raise StokeError(
                f"{path} does not list the {len(facts):,} {split} queries of these shards: it has {len(keys):,} lists. "
                "Give the file of this dataset and of this --split, and build with --split-by tgb, at exact times."
            )
        self._entity_order = np.argsort(numbering.object)
        # TGB 2.0 asks a knowledge graph for subjects too, through inverse relations.
        self.has_subjects = numbering.relation is not None and self._has_all(facts.inverted(num_relations).as_queries())
        # Its "time-filtered" files list the true answers, and every other entity is a candidate.
        answer_ids = numbering.object[facts.object].tolist()
        lists = (self._lists[key] for key in self._keys(facts.as_queries()))
        self.lists_answers = all(answer_id in ids for answer_id, ids in zip(answer_ids, lists, strict=True))

    def _keys(self, queries: Queries) -> Iterator[tuple[int, ...]]:
        ids = self._numbering
        time = self._times[np.searchsorted(self._steps, queries.time)]
        if ids.relation is None:
            columns = [ids.subject[queries.subject], ids.object[queries.answer], time]
        else:
            columns = [time, ids.subject[queries.subject], ids.relation[queries.relation]]
        return map(tuple, np.stack(columns, axis=1).tolist())

    def _has_all(self, queries: Queries) -> bool:
        return all(key in self._lists for key in self._keys(queries))

    def of(self, queries: Queries) -> Lists:
        """Return each query's candidates. An id that no fact has becomes the number of entities."""
        lists = [self._lists[key] for key in self._keys(queries)]
        place, is_known = find_sorted(self._numbering.object[self._entity_order], np.concatenate(lists))
        candidates = np.where(is_known, self._entity_order[place], self._num_entities)
        return Lists(offsets_of(np.array([len(ids) for ids in lists])), candidates)


def _numberings(catalog: Catalog, facts: Facts, keys: Ints) -> Iterator[_Numbering]:
    """Yield the numberings of TGB's loaders, for the `facts` of a split and the `keys` of its file."""
    named = _as_numbers(catalog.entities)
    every_fact = Facts.from_array(catalog.facts())
    ends = np.stack([every_fact.subject, every_fact.object], axis=1).ravel()
    appearing = _by_first_appearance(ends, catalog.manifest.num_entities)
    if named is not None:
        # Ids may start at 0 or at 1, and the objects' may follow the subjects'.
        subject = named + keys[:, 0].min() - named[facts.subject].min()
        target = named + keys[:, 1].min() - named[facts.object].min()
        is_object = np.isin(np.arange(len(named)), every_fact.object) | (not _is_two_sided(catalog))
        yield _Numbering(subject, np.where(is_object, target, _NO_ID), None)
    yield _Numbering(appearing, appearing, None)
    count = catalog.manifest.num_relations
    for relation in (_as_numbers(catalog.relations), _by_first_appearance(every_fact.relation, count)):
        for entity in (appearing, named):
            if relation is not None and entity is not None:
                yield _Numbering(entity, entity, np.concatenate([relation, relation + count]))


def _is_two_sided(catalog: Catalog) -> bool:
    return bool(catalog.manifest.options.get("two_sided"))


def _as_numbers(names: Sequence[str]) -> Ints | None:
    """Return the names as whole numbers, if all are, perhaps after the word that --two-sided adds."""
    digits = [name.removeprefix("subject ").removeprefix("object ") for name in names]
    fit_an_integer = all(text.isdecimal() and len(text) < 19 for text in digits)
    return np.array(digits, np.int64) if fit_an_integer else None


def _by_first_appearance(ids: Ints, count: int) -> Ints:
    distinct, first = np.unique(ids, return_index=True)
    numbers = np.full(count, _NO_ID)
    numbers[distinct[np.argsort(first)]] = np.arange(len(distinct))
    return numbers
