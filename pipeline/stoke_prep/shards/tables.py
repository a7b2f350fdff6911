"""The names and facts that shard folders and run folders both hold."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stoke_prep.shards.batch import FIRST_ENTITY, Ints
from stoke_prep.shards.console import StokeError
from stoke_prep.shards.manifest import Manifest
from stoke_prep.shards.storage import sha256

FACT_COLUMNS = ("subject", "relation", "object", "time")
_SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[MASK]")


def as_numpy(array: pa.Array) -> Ints:
    """A read-only view. PyArrow's `to_numpy` would import pandas, where it is installed."""
    return cast(Ints, np.from_dlpack(array))


def both_directions(facts: Ints, num_relations: int) -> Ints:
    """[2F, 4]: each fact `(s, r, o, t)`, followed by its inverse `(o, r + R, s, t)`."""
    directed = np.repeat(facts, 2, axis=0)
    directed[1::2, 0], directed[1::2, 2] = facts[:, 2], facts[:, 0]
    directed[1::2, 1] += num_relations
    return directed


class Tables:
    """Each file is checked against the manifest before it is first read, and again if it changes."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self._checksums = manifest.checksums()
        self._checked: set[tuple[str, int, int, int]] = set()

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
        """Entity names, by id."""
        return list(self._open("entities.parquet").read(["name"])["name"].to_pylist())

    @cached_property
    def relations(self) -> list[str]:
        """Relation names, by id, without the inverses."""
        return list(self._open("relations.parquet").read(["name"])["name"].to_pylist())

    def _fact_chunks(self, split: str | None) -> Iterator[Ints]:
        self._check(["facts.parquet"])
        # Not mapped: a mapped file counts as memory for as long as it is open, and this one grows with the data.
        with (self.folder / "facts.parquet").open("rb") as source:
            file = pq.ParquetFile(source, read_dictionary=["split"])
            for group in range(file.num_row_groups):
                for chunk in file.read_row_group(group, use_threads=False).to_batches():
                    facts = np.stack([as_numpy(chunk[name]) for name in FACT_COLUMNS], axis=1)
                    wanted = np.array([split in (None, name) for name in chunk["split"].dictionary.to_pylist()])
                    yield facts[wanted[as_numpy(chunk["split"].indices)]]

    def facts(self, split: str | None = None) -> Ints:
        """[F, 4]: subject, relation, object and time of a split's facts, or of all facts."""
        return np.concatenate([np.empty((0, 4), np.int32), *self._fact_chunks(split)])

    def decode(self, tokens: Iterable[int]) -> list[str]:
        """The name of each token. An inverse relation reads `name (inverse)`."""
        names = []
        for token in tokens:
            inverse, relation = divmod(token - FIRST_ENTITY - len(self.entities), len(self.relations))
            if token < 0 or inverse > 1:
                raise ValueError(f"{token} is not a token of this dataset")
            if token < FIRST_ENTITY:
                names.append(_SPECIAL_TOKENS[token])
            elif inverse < 0:
                names.append(self.entities[token - FIRST_ENTITY])
            else:
                names.append(self.relations[relation] + " (inverse)" * bool(inverse))
        return names
