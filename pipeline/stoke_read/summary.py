"""What was read, in words: every command shows it, so that no misreading goes unseen."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from stoke_common.console import counted, log, printable
from stoke_common.facts import Facts
from stoke_common.intervals import Bounds, Intervals, last_steps, span_in_words
from stoke_common.time_axis import TimeAxis
from stoke_read.questions import UNKNOWN
from stoke_read.table import Table

Summary = list[tuple[str, str]]  # headings and their lines
_FIRST_FACTS = 3
_FILES = 4
HARMLESS = ("as comments", "above the table", "as repeated headers")


def summarise(
    tables: list[Table],
    facts: list[Facts],
    entities: Sequence[str],
    relations: Sequence[str],
    axis: TimeAxis,
    noun: str = "fact",
) -> Summary:
    """Return what was read, in words. Log it too, with a warning for rows that were lost."""
    facts = [part for part in facts if len(part)]
    sources = [table.source for table in tables]
    named = ", ".join(sources) if len(sources) <= _FILES else f"{sources[0]} and {len(sources) - 1} more files"
    summary = [("read", f"{counted(sum(map(len, facts)), noun)} from {named}")]
    layouts = {table.columns: table.source for table in reversed(tables) if table.columns}
    for words, source in layouts.items():
        summary.append(("columns", f"{words} in {source}" if len(layouts) > 1 else words))
    for row, fact in enumerate(facts[0][:_FIRST_FACTS].rows()):
        roles = ((entities, fact.subject), (relations, fact.relation), (entities, fact.object))
        spelt = ["?" if number == UNKNOWN else names[number] for names, number in roles]
        if isinstance(facts[0], Intervals):
            when = span_in_words(*facts[0].labels(row, axis))
        else:
            when = axis.label(fact.time)
        summary.append(("first", " | ".join([*spelt, when])))
    first = min(int(part.time.min()) for part in facts)
    last = max(int(last_steps(part).max()) for part in facts)
    steps = counted(last - first + 1, "step")
    summary.append(("time", f"{axis.label(first)} to {axis.label(last)}: {steps}, unit {axis.unit_in_words}"))
    lost = []
    for reason in dict.fromkeys(reason for table in tables for reason in table.left_out):
        having = [table for table in tables if reason in table.left_out]
        count = sum(table.left_out[reason][0] for table in having)
        rows = f"{counted(count, 'row')} {reason}"
        summary.append(("left out", f"{rows}, from {having[0].place(having[0].left_out[reason][1])}"))
        if reason not in HARMLESS:
            lost.append(rows)
    bounds = Counter(chain.from_iterable(table.frame["bounds"] for table in tables if "bounds" in table.frame))
    if bounds[Bounds.STILL_HOLDS]:
        summary.append(("intervals", f"{bounds[Bounds.STILL_HOLDS]:,} have no end, and so still hold"))
    if vague := bounds[Bounds.START_UNKNOWN] + bounds[Bounds.END_UNKNOWN]:
        summary.append(("intervals", f"{vague:,} have an unknown start or end, and count at the known one alone"))
    log.info("%s", "\n".join(f"{heading:9} {printable(line)}" for heading, line in summary))
    if lost:
        log.warning("Left out: %s.", "; ".join(lost))
    return summary
