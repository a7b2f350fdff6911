"""Every claim, tried on synthetic logs whose truth is known: `python -m benchmarks.claims [PART ...]`.

The parts are `reviews`, `forecasts`, `facts`, and `report`, which only rewrites the page. The tests in tests/claims do
the same on fewer logs. Results go to records/claims.json and docs/results-applications.md.
"""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.measuring import fill, read_record, record, run_parts, table
from tests.claims import checks
from tests.claims.logs import KINDS, Traits, make_log

_SEEDS = 20
Counted = Iterator[tuple[str, Counter]]  # with the test that they count towards


def reviews(traits: Traits, seed: int) -> Counted:
    for unit in checks.units_of(traits):
        for more in range(_SEEDS):
            yield "unchanged", checks.review_of_no_change(traits, seed + more, unit)
        for change in checks.changes_for(traits, unit):
            for more in range(_SEEDS // 4):
                yield "changed", checks.review_of_a_change(traits, seed + more, unit, change)


def forecasts(traits: Traits, seed: int) -> Counted:
    for name, question in (("counts", {"by": "subject"}), ("lists", {})):
        yield name, checks.forecast_of(make_log(traits, seed), **question)
        if traits.is_steady:
            yield f"patternless {name}", checks.forecast_of(make_log(traits.patternless(), seed), **question)


def facts(traits: Traits, seed: int) -> Counted:
    if traits.tiny:
        return
    kind = ("object", "spelling", "junk")[seed // _SEEDS % 3]
    for command in ("audit", "review"):
        yield command, checks.wrong_fact(traits, seed, kind, command)
    for task in ("complete", "forecast"):
        yield task, checks.answers_of(traits, seed, task)


def _on_every_kind(part: Callable[[Traits, int], Counted]) -> None:
    totals: dict[str, Counter] = {}
    for number, (kind, traits) in enumerate(KINDS.items()):
        of_kind: dict[str, Counter] = {}
        for test, counts in part(traits, 1000 + number * _SEEDS):  # The tests have other seeds.
            totals.setdefault(test, Counter()).update(counts)
            of_kind.setdefault(test, Counter()).update(counts)
        print(kind, {test: {name: round(count, 2) for name, count in own.items()} for test, own in of_kind.items()})
    record("claims", part.__name__, totals)


def report() -> None:
    found = {test: counts for part in read_record("claims").values() for test, counts in part.items()}

    def of(test: str, part: str, whole: str) -> str:
        return f"{found[test][part]:,} of {found[test][whole]:,}"

    def share(test: str, part: str, whole: str) -> str:
        return f"{found[test][part] / found[test][whole]:.1%}"

    rows = [
        ["Reviews of unchanged logs that flag anything", "5% at most", share("unchanged", "flagged", "reviews")],
        ["Planted changes that are first, and flagged", "", of("changed", "found", "changes")],
        ["Intervals that hold", "80%", share("unchanged", "held", "intervals")],
    ]
    for level in checks.LEVELS:
        rows.append([f"`p` of {level} or less", f"{level:.0%}", share("unchanged", f"p under {level}", "p-values")])
    for name in ("counts", "lists"):
        without_pattern = of(f"patternless {name}", "leads", "forecasts")
        rows.append([f"{name.title()} of patternless logs that claim a lead", "2.5% at most", without_pattern])
    for name in ("counts", "lists", "patternless lists"):
        stated, true = (share(name, figure, "forecasts") for figure in ("stated", "came true"))
        rows.append([f"The chances of {name}", stated, true])
    for task, title in (("complete", "in a gap"), ("forecast", "in a forecast")):
        stated, true = (share(task, figure, "answers") for figure in ("chances", "true answers"))
        rows.append([f"The first answer's chance, {title}", stated, true])
    for command in ("audit", "review"):
        rows.append(
            [f"Wrong facts among the first three of `stoke-{command}`", "", of(command, "listed", "wrong facts")]
        )
    fill(claims=table([f"Over {len(KINDS)} kinds of log", "Stated", "Observed"], rows))


PARTS = {part.__name__: partial(_on_every_kind, part) for part in (reviews, forecasts, facts)}

if __name__ == "__main__":
    logging.getLogger("stoke").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as os.environ["STOKE_CACHE"]:
        run_parts(PARTS)
    report()
