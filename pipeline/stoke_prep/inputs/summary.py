"""What was read, in words: every command shows it, so that no misreading goes unseen."""

from collections.abc import Callable

from stoke_common.arrays import Ints
from stoke_common.console import log, printable
from stoke_prep.inputs.table import Table
from stoke_prep.shards.time_axis import TimeAxis

Summary = list[tuple[str, str]]  # headings and their lines
_FIRST_FACTS, _FILES = 3, 4
_HARMLESS = ("as comments", "above the table", "as repeated headers")


def summarise(
    tables: list[Table], facts: list[Ints], spell: Callable[[Ints], list[str]], axis: TimeAxis, what: str = "facts"
) -> Summary:
    """Logs it too, with a warning for rows that were lost. `spell` gives a fact's three names."""
    facts = [part for part in facts if len(part)]
    sources = [table.source for table in tables]
    named = ", ".join(sources) if len(sources) <= _FILES else f"{sources[0]} and {len(sources) - 1} more files"
    summary = [("read", f"{_counted(sum(map(len, facts)), what)} from {named}")]
    layouts = {table.columns: table.source for table in reversed(tables) if table.columns}
    summary += [("columns", words + f" in {source}" * (len(layouts) > 1)) for words, source in layouts.items()]
    summary += [("first", " | ".join([*spell(fact), axis.label(fact[3])])) for fact in facts[0][:_FIRST_FACTS]]
    first, last = min(int(part[:, 3].min()) for part in facts), max(int(part[:, 3].max()) for part in facts)
    stride = f" ({axis.stride} in the input's numbers)" * (axis.stride > 1)
    steps = _counted(last - first + 1, "steps")
    summary.append(("time", f"{axis.label(first)} to {axis.label(last)}: {steps}, unit {axis.unit}{stride}"))
    lost = []
    for reason in dict.fromkeys(reason for table in tables for reason in table.left_out):
        having = [table for table in tables if reason in table.left_out]
        count = sum(table.left_out[reason][0] for table in having)
        rows = f"{_counted(count, 'rows')} {reason}"
        summary.append(("left out", f"{rows}, from {having[0].place(having[0].left_out[reason][1])}"))
        lost += [rows] * (reason not in _HARMLESS)
    if vague := sum(
        sum(table.frame[end].null_count() for end in ("first", "last")) for table in tables if "last" in table.frame
    ):
        summary.append(("intervals", f"{vague:,} have an unknown start or end, and count at the known one alone"))
    log.info("%s", "\n".join(f"{heading:9} {printable(line)}" for heading, line in summary))
    if lost:
        log.warning("Left out: %s.", "; ".join(lost))
    return summary


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural[:-1] if count == 1 else plural}"
