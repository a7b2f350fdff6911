"""How well an answer's score and its chance are calibrated: `python -m benchmarks.chances [PART ...]`.

The parts are the datasets' names, and `report`, which only rewrites the page. Results go to records/chances.json and
docs/results-forecasting.md.
"""

import json
from functools import partial

from benchmarks.logs import path_of
from benchmarks.measuring import fill, measure, read_record, record, run_parts, table

_TITLES = {"wiki": "WIKI", "yago": "YAGO", "icews14": "ICEWS14", "sphinx": "Sphinx history"}
_QUERIES = 3000


def built_in(name: str) -> None:
    data = ["--input", path_of(name)] if name == "sphinx" else ["--dataset", name]
    done = measure("stoke-eval", *data, "--zero-shot", "--eval-limit", _QUERIES, "--no-baselines", "--json")
    found = json.loads(done.output)
    record("chances", name, {"score": found["calibration_error"], "chance": found["chance_error"]})


def report() -> None:
    found = read_record("chances")
    rows = [[f"`{figure}`", *(f"{found[name][figure]:.3f}" for name in _TITLES)] for figure in ("score", "chance")]
    fill(chances=table([f"The built-in model, on {_QUERIES:,} queries", *_TITLES.values()], rows))


PARTS = {name: partial(built_in, name) for name in _TITLES}

if __name__ == "__main__":
    run_parts(PARTS)
    report()
