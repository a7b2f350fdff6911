"""stoke-forecast on real data: `python -m benchmarks.event_lists [PART ...]`. It needs $STOKE_DATA.

The parts are icews14, icews18 and sphinx, each with the command's own backtest of its top 200; `sphinx-test`, which
joins three backtests to cover Sphinx's test split; `scale`; and `report`. Results go to records/event_lists.json and
docs/results.md.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path
from statistics import mean

import polars as pl

from benchmarks.accuracy import WORK
from benchmarks.measuring import fill, measure, read_record, record, table
from stoke_prep.building.benchmarks import fetch
from stoke_prep.inputs.options import ReadOptions
from stoke_prep.inputs.reading import read_graph

# Each part's title, its days ahead, and the lead over the best count that it should have.
LISTS = {
    "icews14": ("ICEWS14", 7, 0.04),
    "icews18": ("ICEWS18", 7, 0.0),
    "sphinx": ("Sphinx history", 30, 0.0),
    "sphinx-test": ("Sphinx history, its whole test split", 30, 0.0),
}
WELL_STATED, SECONDS, GIB = 0.05, 45, 1.5


def events(dataset: str) -> Path:
    return (
        Path(os.environ["STOKE_DATA"], "sphinx-history.csv.gz")
        if dataset == "sphinx"
        else fetch(dataset, "forecast").paths[0].parent
    )


def backtest(file: Path, ahead: int, *flags: str) -> dict:
    done = measure("stoke-forecast", file, "--ahead", ahead, "--top=200", "--json", *flags)
    return json.loads(done.output)["backtest"] | {"seconds": done.seconds, "gib": done.gib}


def lists(dataset: str) -> None:
    ahead = LISTS[dataset][1]
    found = {"all": backtest(events(dataset), ahead), "new": backtest(events(dataset), ahead, "--new-only")}
    record("event_lists", dataset, found)


def sphinx_test() -> None:
    """The last 8 periods, as measured, and the 16 before them."""
    frame, file = pl.read_csv(events("sphinx")), WORK / "sphinx-earlier.csv"
    parts, day = [read_record("event_lists")["sphinx"]["all"]], pl.col("time").str.head(10).str.to_date()
    for days in (240, 480):
        frame.filter(day <= day.max() - pl.duration(days=days)).write_csv(file)
        parts.append(backtest(file, 30))
    joined: dict = {key: mean(part[key] for part in parts) for key in ("stated", "came_true")}
    joined["cuts"] = [cut for part in parts[::-1] for cut in part["cuts"]]
    joined["baselines"] = {
        name: {"came_true": mean(part["baselines"][name]["came_true"] for part in parts)}
        for name in parts[0]["baselines"]
    }
    record("event_lists", "sphinx-test", {"all": joined})


def scale() -> None:
    """ICEWS14, and ten copies of it under other names, with the default list and a report."""
    graph, found = read_graph(fetch("icews14"), ReadOptions()), {}
    facts = pl.concat(pl.DataFrame(part.by_name()) for part in graph.facts.values())
    for copies in (1, 10):
        file = WORK / f"icews14-times-{copies}.csv"
        apart = (facts.with_columns(pl.col("subject", "object") + copy * len(graph.entities)) for copy in range(copies))
        pl.concat(apart).write_csv(file)
        done = measure("stoke-forecast", file, "--html", WORK / "report.html")
        found[str(copies)] = {"seconds": done.seconds, "gib": done.gib}
    record("event_lists", "scale", found)


def report() -> None:
    found, rows = read_record("event_lists"), []

    def verdict(met: bool) -> str:
        return "met" if met else "**missed**"

    for kind in ("all", "new"):
        for key, (title, ahead, lead) in LISTS.items():
            if result := found.get(key, {}).get(kind):
                name, best = max(result["baselines"].items(), key=lambda item: item[1]["came_true"])
                stated, true, counted = result["stated"], result["came_true"], best["came_true"]
                aims = [
                    verdict(abs(stated - true) <= WELL_STATED),
                    verdict(true - counted > (lead if kind == "all" else 0)),
                ]
                figures = [f"{stated:.3f}", f"{true:.3f}", f"{counted:.3f} ({name.split(', ')[1]})"]
                rows.append(
                    [f"{title}, `--new-only`" if kind == "new" else title, ahead, len(result["cuts"]), *figures, *aims]
                )
    header = ["Top 200", "Days", "Cuts", "Stated", "Came true", "Best baseline", "Within 0.05", "Ahead of it"]
    real, one, ten = found["icews14"]["all"], found["scale"]["1"], found["scale"]["10"]
    cost = (
        f"All of ICEWS14, backtest included, takes {real['seconds']:.0f} s and {real['gib']:.2f} GiB with compiled "
        f"kernels (aim, {SECONDS} s and {GIB} GiB: {verdict(real['seconds'] <= SECONDS and real['gib'] <= GIB)}). "
        f"Ten copies of it under other names, which is synthetic, take {ten['seconds'] / one['seconds']:.1f} times "
        f"the time of one and {ten['gib'] / one['gib']:.1f} times the memory. On {found['scale']['machine']}."
    )
    fill("results.md", event_lists=table(header, rows) + "\n\n" + cost)


PARTS = {name: partial(lists, name) for name in ("icews14", "icews18", "sphinx")}
PARTS |= {"sphinx-test": sphinx_test, "scale": scale}

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[1:] or PARTS:
        if part != "report":
            PARTS[part]()
    report()
