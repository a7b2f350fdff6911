"""What stoke-review finds of planted changes: `python -m benchmarks.reviews [PART ...]`.

The parts are the logs' names; `steady`, on invented logs; and `report`, which only rewrites the page. Results go to
records/reviews.json and docs/results-applications.md.
"""

import logging
from collections import Counter
from functools import partial

import numpy as np
import polars as pl
from scipy.stats import mannwhitneyu

from benchmarks.logs import LOGS, path_of
from benchmarks.measuring import fill, read_record, record, run_parts, table
from stoke_read.options import ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import find_source
from stoke_train import Review
from tests.support import steady_log

_PERIODS = 4
_USUAL_PERIODS = 8
_MOST_PLANTED = 6
_WRONG = 0.02
_STEADY_RUNS = 100
_FACT = ["subject", "relation", "object", "step"]


def _rows(name: str) -> pl.DataFrame:
    """With ids for names. The steps are days, and keep their weekdays."""
    graph = read_graph(
        find_source(path_of(name)), ReadOptions(columns=LOGS[name].columns, time_format=LOGS[name].time_format)
    )
    return pl.concat(pl.DataFrame(part.by_name()) for part in graph.facts.values()).rename({"time": "step"})


def _review(rows: pl.DataFrame, days: int, end: int) -> Review:
    dated = rows.select(*_FACT[:3], time=pl.col("step").cast(pl.Date))
    return Review(dated, last=days, as_of=str(np.datetime64(end, "D")), top=len(rows))


def _usual(before: pl.DataFrame, cut: int, days: int) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's mean and standard deviation over the periods before the cut."""
    counts = np.zeros((before["subject"].max() + 1, _USUAL_PERIODS))
    back = ((cut - before["step"]) // days).to_numpy()
    np.add.at(counts, (before["subject"].to_numpy()[back < _USUAL_PERIODS], back[back < _USUAL_PERIODS]), 1)
    return counts.mean(axis=1), counts.std(axis=1, ddof=1)


def _planted_subjects(before: pl.DataFrame, period: pl.DataFrame, cut: int, days: int, rng) -> Counter:
    """Triple the rows of some subjects with 10 to 40 in a usual period, and take away those of as many others."""
    mean, deviation = _usual(before, cut, days)
    chosen = rng.permutation(np.flatnonzero((mean >= 10) & (mean <= 40)))[: 2 * _MOST_PLANTED].tolist()
    tripled = set(chosen[::2])
    stopped = set(chosen[1::2])
    added = [
        before.filter(subject=subject)
        .sample(rng.poisson(2 * mean[subject]), with_replacement=True, seed=subject)
        .pipe(
            lambda rows: rows.with_columns(step=pl.Series(cut + rng.integers(1, days + 1, len(rows)), dtype=pl.Int32))
        )
        for subject in sorted(tripled)
    ]
    period = pl.concat([period.filter(~pl.col("subject").is_in(stopped)), *added])
    review = _review(pl.concat([before, period]), days, cut + days)
    seen = np.bincount(period["subject"], minlength=len(mean))[: len(mean)]
    z = (seen - mean) / np.maximum(deviation, 1)
    flags = {
        "review": [set(frame["subject"].cast(int)) for frame in (review.surges, review.silences)],
        "z-score": [set(np.flatnonzero(z > 3).tolist()), set(np.flatnonzero(z < -3).tolist())],
    }
    largest = review.movers.head(sum(map(len, flags["z-score"]))).with_columns(rose=pl.col("seen") > pl.col("expected"))
    flags["movers"] = [set(largest.filter(rose=rose)["subject"].cast(int)) for rose in (True, False)]
    found = Counter(tripled=len(tripled), stopped=len(stopped))
    for rule, (surges, silences) in flags.items():
        found[f"{rule}, tripled"] = len(surges & tripled)
        found[f"{rule}, stopped"] = len(silences & stopped)
        found[f"{rule}, others"] = len((surges | silences) - tripled - stopped)
    return found


def _wrong_objects(before: pl.DataFrame, period: pl.DataFrame, cut: int, days: int, rng) -> pl.DataFrame:
    """Give some of the period's facts the object of another row of their relation, and score all by each rule."""
    period = period.unique(maintain_order=True)
    pool = pl.concat([before, period]).group_by("relation").agg(pool="object")
    drawn = pl.col("pool").list.get((pl.col("pool").list.len() * pl.Series(rng.random(len(period)))).cast(int))
    period = period.join(pool, "relation", maintain_order="left").with_columns(drawn=drawn)
    is_wrong = pl.Series(rng.random(len(period)) < _WRONG) & (period["drawn"] != period["object"])
    period = period.with_columns(object=period["drawn"].zip_with(is_wrong, period["object"]), is_wrong=is_wrong)
    rows = pl.concat([before, period.select(_FACT)])
    scored = _review(rows, days, cut + days).surprises.select(
        pl.col(_FACT[:3]).cast(pl.Int32), "plausibility", step=pl.col("time").str.to_date().cast(pl.Int32)
    )
    pair = {"low": pl.min_horizontal("subject", "object"), "high": pl.max_horizontal("subject", "object")}
    counted = rows.with_columns(**pair).with_columns(pair_count=pl.col("step").rank("min").over("low", "high") - 1)
    return (
        period.join(scored, _FACT).join(counted.unique(_FACT), _FACT).select("is_wrong", "plausibility", "pair_count")
    )


def run(name: str) -> None:
    rows = _rows(name)
    days = LOGS[name].days
    rng = np.random.default_rng(0)
    found = Counter()
    facts = []
    # Spread over the later half of the log.
    for cut in np.linspace(rows["step"].max() / 2, rows["step"].max() - days, _PERIODS).astype(int).tolist():
        before = rows.filter(pl.col("step") <= cut)
        period = rows.filter(pl.col("step").is_between(cut + 1, cut + days))
        found += _planted_subjects(before, period, cut, days, rng)
        facts.append(_wrong_objects(before, period, cut, days, rng))
    judged = pl.concat(facts)
    wrong = judged.filter("is_wrong")
    right = judged.filter(~pl.col("is_wrong"))
    areas = {
        rule: float(mannwhitneyu(right[rule], wrong[rule]).statistic) / len(right) / len(wrong)
        for rule in ("plausibility", "pair_count")
    }
    record("reviews", name, dict(found) | areas | {"wrong": len(wrong)})


def steady() -> None:
    found = Counter()
    for seed in range(_STEADY_RUNS):
        reviews = {factor: Review(steady_log(seed, factor=factor), top=5) for factor in (1, 3, 0)}
        found.update(
            any=bool(len(reviews[1].surges) + len(reviews[1].silences)),
            tripled="s0" in reviews[3].surges["subject"],
            stopped="s0" in reviews[0].silences["subject"],
        )
    record("reviews", "steady", {kind: int(count) for kind, count in found.items()})


def report() -> None:
    found = read_record("reviews")
    results = {LOGS[name].title: Counter(found[name]) for name in LOGS if name in found}

    def row(title: str, cell) -> list[str]:
        return [title, *map(cell, results.values())]

    def planted(rule: str, own: Counter) -> str:
        count = own["tripled"] + own["stopped"]
        return f"{own[f'{rule}, tripled'] + own[f'{rule}, stopped']} of {count}" if count else ""

    def flags(rule: str, own: Counter) -> str:
        return f"{sum(own[f'{rule}, {kind}'] for kind in ('tripled', 'stopped', 'others')) / _PERIODS:.1f}"

    rows = [
        row("The z-score's flags in a period", partial(flags, "z-score")),
        row("Planted changes among those", partial(planted, "z-score")),
        row("**Among as many of the largest movers**", partial(planted, "movers")),
        row("Significant movers in a period", partial(flags, "review")),
        row("Planted changes among those", partial(planted, "review")),
        row(
            "AUC for wrong objects: ours, and counting",
            lambda own: f"{own['plausibility']:.2f}, {own['pair_count']:.2f}",
        ),
    ]
    text = (
        f"On {_STEADY_RUNS} synthetic steady logs with a weekly rhythm, of 60 subjects and 16 weeks, {{any}} reviews "
        "flagged anything. A subject with 20 rows a week was found {tripled} times when it tripled, and {stopped} "
        "times when it stopped."
    )
    fill(
        reviews=table(["Four periods of", *results], rows) + "\n\n" + text.format_map(found["steady"]),
    )


PARTS = {name: partial(run, name) for name in LOGS} | {"steady": steady}

if __name__ == "__main__":
    logging.getLogger("stoke").setLevel(logging.ERROR)
    run_parts(PARTS)
    report()
