"""Writes the synthetic demo graph as a file of events: `python examples/demo_events.py FILE.csv`."""

import csv
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import stoke_prep

with TemporaryDirectory() as folder, Path(sys.argv[1]).open("w", encoding="utf-8", newline="") as file:
    shards = stoke_prep.build(dataset="demo", out=Path(folder, "shards"))
    names = shards.entities
    label = shards.manifest.time.label
    rows = [(names[s], shards.relations[r], names[o], label(t)) for s, r, o, t in shards.facts()]
    csv.writer(file).writerows([("subject", "relation", "object", "time"), *rows])
