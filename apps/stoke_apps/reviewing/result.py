"""A finished review, and the work from the user's input to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stoke_apps.auditing.auditing import named, suspects
from stoke_apps.forecasting.answers import unit_of
from stoke_apps.forecasting.backtest.backtest import FEWEST_CUTS
from stoke_apps.forecasting.backtest.trials import CUTS
from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.event_log import EventLog, Grouping, group_columns
from stoke_apps.options import ReviewOptions
from stoke_apps.reviewing.unusual import Movers, movers
from stoke_common import limits
from stoke_common.console import StokeError, counted, log, warnings_heard
from stoke_common.options import whole
from stoke_read.sources import Source

_SURPRISES = 20
_MOVERS = 10


@dataclass(frozen=True)
class ReviewResult:
    events: EventLog
    grouping: Grouping
    by: tuple[str, ...]
    cut: int  # the last step before the period
    groups: dict[str, Movers]  # "surges", "silences" and "movers", all of them
    lists: dict[str, pl.DataFrame]  # those, and "surprises", as far as they are listed
    facts: int  # in the period
    earlier: list[dict[str, Any]]  # for each earlier period, how many stood out
    warnings: list[str]

    @property
    def span(self) -> dict[str, str]:
        return self.events.span(self.cut, self.grouping.tally.period)

    @property
    def method(self) -> str:
        """Return how many were looked at, and how many stand out in a usual period."""
        groups = self.events.counted(len(self.groups["movers"].groups), self.by)
        text = f"{groups} looked at. A change is significant if earlier forecasts were seldom so far off for any."
        if not self.earlier:
            return text
        usual = np.mean([period["surges"] + period["silences"] for period in self.earlier])
        return f"{text} In {self.events.period.earlier(len(self.earlier))}, {usual:.1f} were significant on average."

    def left_out(self, name: str, shown: int) -> str | None:
        """Return what to say of a list that has only so many rows."""
        total = self.facts if name == "surprises" else len(self.groups[name].groups)
        if shown >= total:
            return None
        what = " different facts" if name == "surprises" else ""
        return f"These are the first {shown:,} of {total:,}{what}. --top lists more."

    def as_json(self) -> dict[str, Any]:
        lists = {name: frame.to_dicts() for name, frame in self.lists.items()}
        return self.span | lists | {"backtest": {"periods": self.earlier}}


def work_out(source: Source, options: ReviewOptions) -> ReviewResult:
    reading = options.of_log
    by = group_columns(options.by)
    period = whole("--last", options.last, 1, limits.TIME_STEPS)
    top = None if options.top is None else whole("--top", options.top, 1)
    with warnings_heard() as warnings:
        events = EventLog(source, reading, period, by=by, amount=options.amount, as_of=options.as_of, is_reviewed=True)
        grouping = events.grouped(by, (period,))
        cut = events.cut - period
        _check_the_past(events, grouping, period)
        forecaster = CountForecaster(grouping.tally, unit_of(events))
        earlier = []
        for before in reversed(grouping.tally.cuts_before(cut, CUTS)):
            then = movers(forecaster, before)
            flagged = {"surges": len(then.surges.p), "silences": len(then.silences.p)}
            earlier.append(events.span(before, period) | flagged)

        now = movers(forecaster, cut)
        groups = {"surges": now.surges, "silences": now.silences, "movers": now}
        lists = {name: _frame(listed, grouping, events.amount is None).slice(0, top) for name, listed in groups.items()}
        for name in ("surges", "silences"):
            lists[name] = lists[name].drop("significant")
        lists["movers"] = lists["movers"].head(top or _MOVERS + int(now.significant.sum()))

        facts = events.history.facts[events.history.places_after(cut, period)]
        facts = facts.shifted(events.clock.real(events.cut) - events.cut)
        catalog = events.loaded.catalog
        lists["surprises"] = named(catalog, suspects(events.loaded.context, catalog, facts).head(top or _SURPRISES))
    return ReviewResult(events, grouping, by, cut, groups, lists, len(facts), earlier, warnings)


def _check_the_past(events: EventLog, grouping: Grouping, period: int) -> None:
    periods = len(grouping.tally.cuts_before(events.cut, FEWEST_CUTS))
    if not periods:
        steps = counted(events.cut - grouping.tally.history.first + 1, events.axis.unit)
        raise StokeError(
            f"The data has {steps}, and a review needs at least as many before the --last {period}. Give a smaller one."
        )
    if periods < FEWEST_CUTS:
        log.warning(
            "The data has only %s before this one, so little is known of what is usual. A smaller --last gives more.",
            events.period.counted(periods),
        )


def _frame(listed: Movers, grouping: Grouping, is_of_rows: bool) -> pl.DataFrame:
    figures = listed._asdict()
    groups = figures.pop("groups")
    frame = pl.DataFrame({column.name: column.gather(groups) for column in grouping.names} | figures)
    return frame.with_columns(pl.col("seen", "low", "high").cast(pl.Int64)) if is_of_rows else frame
