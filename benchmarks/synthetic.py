"""Seeded synthetic graphs with heavy-tailed entities: `python -m benchmarks.synthetic SHAPE FOLDER`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

_CHUNK = 1_000_000


@dataclass(frozen=True)
class Shape:
    facts: int
    entities: int
    relations: int
    days: int
    hub: bool = False  # entity 0 is the subject of every fact, and a tenth of them fall on one day
    crowd: bool = False  # all facts share subject, relation and time
    by_time: bool = False  # one file, for a build to split


SHAPES = {
    "gdelt": Shape(3_400_000, 500, 20, 366),
    "gdelt-x10": Shape(34_000_000, 500, 20, 3660),
    "hub-quarter": Shape(312_500, 50_000, 20, 366, hub=True),
    "hub": Shape(1_250_000, 200_000, 20, 366, hub=True),  # a million in train
    "million": Shape(1_500_000, 1_000_000, 20, 366),
    "crowd-quarter": Shape(25_000, 25_000, 1, 1, crowd=True),
    "crowd": Shape(100_000, 100_000, 1, 1, crowd=True),
    "events": Shape(1_500_000, 50_000, 200, 1000, by_time=True),
    "events-x10": Shape(15_000_000, 50_000, 200, 10_000, by_time=True),
    "tkgl-icews": Shape(15_500_000, 88_000, 391, 10_224, by_time=True),  # the size of TGB's largest knowledge graph
}


def zipf(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Value k comes up in proportion to 1 / (k + 10)."""
    weights = 1 / (np.arange(size) + 10)
    return rng.choice(size, count, p=weights / weights.sum())


def generate(shape: Shape, folder: Path, seed: int = 0) -> None:
    """Write train, valid and test (80/10/10) as the benchmarks are written, or one file. Every entity occurs."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for split, share in (
        [("all", 1)] if shape.by_time or shape.crowd else [("train", 0.8), ("valid", 0.1), ("test", 0.1)]
    ):
        total = round(shape.facts * share)
        with (folder / f"{split}.txt").open("wb") as file:
            for first in range(0, total, _CHUNK):
                count = min(_CHUNK, total - first)
                s = zipf(rng, shape.entities, count)
                o = zipf(rng, shape.entities, count)
                r = zipf(rng, shape.relations, count)
                t = rng.integers(shape.days, size=count)
                if shape.hub:
                    s[:] = 0
                    t[::10] = shape.days // 2
                    o = rng.integers(shape.entities, size=count)
                if shape.crowd:
                    s[:] = 0
                if split in ("train", "all"):
                    each = np.arange(first, min(first + count, shape.entities))
                    o[: len(each)] = each
                frame = pl.DataFrame({"s": s, "r": r, "o": o, "t": np.datetime64("2015-04-01") + t})
                frame.write_csv(file, separator="\t", include_header=False)


if __name__ == "__main__":
    generate(SHAPES[sys.argv[1]], Path(sys.argv[2]))
