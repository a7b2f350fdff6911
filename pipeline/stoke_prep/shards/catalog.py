"""The names and facts that shard folders and run folders both hold."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_common.arrays import Ints
from stoke_common.console import StokeError
from stoke_common.facts import FACT_COLUMNS, Facts
from stoke_common.files import sha256
from stoke_common.fingerprints import Fingerprints
from stoke_common.intervals import INTERVAL_COLUMNS, Intervals
from stoke_prep.shards.batch import FIRST_ENTITY
from stoke_prep.shards.manifest import TABLES, Manifest, check_split
from stoke_prep.shards.upgrade import recorded_time_axis

EVENTS_COLUMN = "events"  # in a forecast's facts.parquet: how many rows of the input a row stands for
_SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[MASK]")


def as_numpy(array: pa.Array) -> Ints:
    """Return a read-only view. PyArrow's `to_numpy` would import pandas, where it is installed."""
    return cast(Ints, np.from_dlpack(array))


class Catalog:
    """The names and facts in a `folder`, whose manifest is the file `manifest_name`.

    Each file is checked against the manifest before it is first read, and again if it changes.
    """

    input_files: Sequence[Path] = ()  # the user's own files, where the facts are read from those and not from a folder

    def __init__(self, folder: Path, manifest_name: str) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder / manifest_name)
        self._checksums = self.manifest.checksums()
        self._checked: set[tuple[str, int, int, int]] = set()
        stated = {"num_entities": self.manifest.num_entities, "num_relations": self.manifest.num_relations}
        stated |= {f"time.{key}": value for key, value in asdict(self.manifest.time).items()}
        for name, key, stored in self._footers():
            # A table that is damaged itself is reported as such, when it is used.
            if stated.get(key, stored) != stored and not self._fault(name):
                raise StokeError(
                    f"{folder / manifest_name} is damaged or edited: its {key} is {stated[key]}, but {name} has "
                    f"{stored}. Copy it again, or build again."
                )

    def _footers(self) -> Iterator[tuple[str, str, object]]:
        """Yield what the footer of each table that has one says of the manifest's keys."""
        for name in TABLES:
            with suppress(OSError, ValueError), pa.memory_map(str(self.folder / name)) as source:
                footer = pq.read_metadata(source)
                if name != "facts.parquet":
                    yield name, f"num_{name.removesuffix('.parquet')}", footer.num_rows
                else:
                    yield from ((name, f"time.{key}", value) for key, value in recorded_time_axis(footer).items())

    def _fault(self, name: str) -> str | None:
        path = self.folder / name
        if not path.is_file():
            return f"{path} is missing"
        status = path.stat()
        state = (name, status.st_ino, status.st_size, status.st_mtime_ns)
        if state not in self._checked and sha256(path) != self._checksums.get(name):
            return f"{path} is damaged or swapped: its checksum is not the manifest's"
        self._checked.add(state)
        return None

    def _check(self, names: Iterable[str]) -> None:
        if faults := [fault for name in names if (fault := self._fault(name))]:
            raise StokeError("\n".join(faults) + "\nCopy the folder again, or rebuild it with --overwrite.")

    def _open(self, name: str) -> pq.ParquetFile:
        self._check([name])
        return pq.ParquetFile(pa.memory_map(str(self.folder / name)))

    @cached_property
    def entities(self) -> list[str]:
        """Return the entities' names, by id."""
        return list(self._open("entities.parquet").read(["name"])["name"].to_pylist())

    @cached_property
    def relations(self) -> list[str]:
        """Return the relations' names, by id, without the inverses."""
        return list(self._open("relations.parquet").read(["name"])["name"].to_pylist())

    def fact_chunks(self, split: str | None = None, *, inverses: bool = False) -> Iterator[Ints]:
        """Yield the rows of `facts(split, inverses=inverses)`, a part at a time."""
        for chunk in self._columns_of_facts(split, FACT_COLUMNS):
            if inverses:
                chunk = Facts.from_array(chunk).in_both_directions(self.manifest.num_relations).to_array()
            yield chunk

    def _columns_of_facts(self, split: str | None, names: tuple[str, ...]) -> Iterator[Ints]:
        if split is not None:
            check_split(split)
        self._check(["facts.parquet"])
        # Not mapped: a mapped file counts as memory for as long as it is open, and this one grows with the data.
        with (self.folder / "facts.parquet").open("rb") as source:
            file = pq.ParquetFile(source, read_dictionary=["split"])
            for group in range(file.num_row_groups):
                for chunk in file.read_row_group(group, ["split", *names], use_threads=False).to_batches():
                    rows = np.stack([as_numpy(chunk[name]) for name in names], axis=1)
                    wanted = np.array([split in (None, name) for name in chunk["split"].dictionary.to_pylist()])
                    yield rows[wanted[as_numpy(chunk["split"].indices)]]

    def facts(self, split: str | None = None, *, inverses: bool = False) -> Ints:
        """Return an array [facts, 4] of ids: subject, relation, object and time.

        Args:
            split: "train", "valid" or "test", or None for all facts.
            inverses: Follow each fact `(s, r, o, t)` by its inverse `(o, r + num_relations, s, t)`.
        """
        return np.concatenate([np.empty((0, 4), np.int32), *self.fact_chunks(split, inverses=inverses)])

    def intervals(self, split: str | None = None) -> Intervals:
        """Return the intervals as arrays: `subject`, `relation`, `object`, `time`, `end` and `bounds`.

        Args:
            split: "train", "valid" or "test", or None for all facts.
        """
        if not self.manifest.has_intervals:
            raise StokeError(f"{self.folder} has events, which have no ends. `facts` gives them.")
        chunks = self._columns_of_facts(split, (*FACT_COLUMNS, *INTERVAL_COLUMNS))
        return Intervals.concatenate(map(Intervals.from_array, chunks))

    def events(self, split: str | None = None) -> Facts:
        """Return the facts, each as often as the input had it, where the folder records that.

        Intervals have their ends.
        """
        if self.manifest.has_intervals:
            return self.intervals(split)
        facts = Facts.from_array(self.facts(split))
        if EVENTS_COLUMN not in self._open("facts.parquet").schema_arrow.names:
            return facts
        return facts.repeated(np.concatenate(list(self._columns_of_facts(split, (EVENTS_COLUMN,)))).ravel())

    def visible_fact_chunks(self) -> Iterator[Facts]:
        """Yield the facts that the queries of its task may see, a part at a time.

        A forecast sees only the earlier ones.
        """
        return map(Facts.from_array, self.fact_chunks(self.manifest.visibility.split))

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.entities, self.relations, self.manifest.time)

    @cached_property
    def train_digest(self) -> str:
        """Return a digest of the train facts, by their names and times. It is the same under any ids and order."""
        if self.manifest.has_intervals:
            return self.fingerprints.digest([self.intervals("train")])
        return self.fingerprints.digest(map(Facts.from_array, self.fact_chunks("train")))

    def decode(self, tokens: Iterable[int]) -> list[str]:
        """Return the name of each of `tokens`. An inverse relation reads `name (inverse)`."""
        names = []
        for token in tokens:
            inverse, relation = divmod(token - FIRST_ENTITY - len(self.entities), len(self.relations))
            if token < 0 or inverse > 1:
                raise ValueError(f"{token} is not a token of this dataset")
            if token < FIRST_ENTITY:
                names.append(_SPECIAL_TOKENS[token])
            elif inverse < 0:
                names.append(self.entities[token - FIRST_ENTITY])
            elif inverse == 0:
                names.append(self.relations[relation])
            else:
                names.append(f"{self.relations[relation]} (inverse)")
        return names
