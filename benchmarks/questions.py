"""stoke-forecast on real logs, by its own backtests: `python -m benchmarks.questions [PART ...]`.

The parts are `lists`, `counts`, `library` (after `pip install statsforecast`), and `report`, which only
rewrites the page. Results go to records/questions.json and docs/results-applications.md.
"""

import json
from functools import partial

import numpy as np

from benchmarks.accuracy import WORK
from benchmarks.logs import LOGS, path_of
from benchmarks.measuring import fill, measure, read_record, record, run_parts, table
from stoke_apps.forecasting.gaps import Clock, find_gaps
from stoke_read.options import ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import find_source

LISTS = {
    "Top 200": ["--top=200"],
    "Each subject's top 5": ["--each=subject"],
    "Top 200 new": ["--top=200", "--new-only"],
}


def _backtest(name: str, *flags: str) -> dict:
    log = LOGS[name]
    flags = (*flags, *(["--columns", log.columns] if log.columns else []))
    flags = (*flags, *(["--time-format", log.time_format] if log.time_format else []))
    done = measure("stoke-forecast", path_of(name), "--ahead", log.days, "--json", *flags)
    found = json.loads(done.output)["backtest"]
    figure, best_of = ("squared_error", min) if "squared_error" in found else ("came_true", max)
    best = best_of(found["baselines"], key=lambda baseline: found["baselines"][baseline][figure])
    kept = {key: found.get(key) for key in ("stated", "came_true", "squared_error", "coverage", "clear_win")}
    return (
        kept
        | {"cuts": len(found["periods"]), "best": [best, found["baselines"][best][figure]]}
        | {"seconds": done.seconds, "gib": done.gib}
    )


def lists(name: str) -> None:
    _keep(name, {title: _backtest(name, *flags) for title, flags in LISTS.items()})


def counts(name: str) -> None:
    questions = {"Rows by subject": ["--by=subject"], "Rows in total": ["--by=total"]}
    if amount := LOGS[name].amount:
        questions["Amounts by subject"] = ["--by=subject", f"--amount={amount}", "--empty-as-zero"]
    _keep(name, {title: _backtest(name, *flags) for title, flags in questions.items()})


def _keep(name: str, found: dict) -> None:
    record("questions", name, read_record("questions").get(name, {}) | found)


def library(name: str) -> None:
    """Record statsforecast's squared error on the total, in the same periods. It is fitted to the days before each."""
    from statsforecast.models import AutoETS, SeasonalNaive

    log = LOGS[name]
    errors = {}
    graph = read_graph(find_source(path_of(name)), ReadOptions(columns=log.columns, time_format=log.time_format))
    days = np.concatenate([part.time for part in graph.facts.values()])
    daily = np.bincount(Clock(find_gaps(days, days.max(), graph.time.week)).recorded(days)).astype(float)
    ends = len(daily) - log.days * np.arange(1, 1 + read_record("questions")[name]["Rows in total"]["cuts"])
    for model in (AutoETS(season_length=7), SeasonalNaive(season_length=7)):
        stated = [model.forecast(daily[:end], log.days)["mean"].clip(min=0).sum() for end in ends]
        errors[str(model)] = float(
            np.mean((np.array(stated) - [daily[end : end + log.days].sum() for end in ends]) ** 2)
        )
    _keep(name, {"library": errors})


def report() -> None:
    found = read_record("questions")
    names = [name for name in LOGS if name in found]
    titles = [LOGS[name].title for name in names]

    def row(title: str, question: str, cell) -> list[str]:
        return [title, *(cell(found[name][question]) if question in found[name] else "" for name in names)]

    def share(value: float) -> str:
        return f"{value:.{3 if value >= 0.01 else 4}f}"

    of_lists = []
    for question in LISTS:
        of_lists += [
            row(f"**{question}**", question, lambda own: share(own["came_true"]) + " ✓" * own["clear_win"]),
            row("the best baseline", question, lambda own: share(own["best"][1])),
            row("as stated", question, lambda own: share(own["stated"])),
        ]
    of_counts = []
    for question in ("Rows by subject", "Amounts by subject", "Rows in total"):
        of_counts += [
            row(
                f"**{question}**",
                question,
                lambda own: f"{own['squared_error'] / own['best'][1]:.2f}" + " ✓" * own["clear_win"],
            ),
            row("its intervals held", question, lambda own: f"{own['coverage']:.0%}"),
        ]
    of_counts += [
        [
            f"{model}, on the total",
            *(f"{found[name]['library'][model] / found[name]['Rows in total']['best'][1]:.2f}" for name in names),
        ]
        for model in ("AutoETS", "SeasonalNaive")
    ]
    fill(
        lists=table(["Share that came true", *titles], of_lists),
        counts=table(["Squared error, over the best baseline's", *titles], of_counts),
    )


def _on_every_log(part) -> None:
    for name in LOGS:
        part(name)


PARTS = {part.__name__: partial(_on_every_log, part) for part in (lists, counts, library)}

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    run_parts(PARTS)
    report()
