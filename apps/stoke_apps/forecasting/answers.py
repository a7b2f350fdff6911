"""From a question to its answer: a list of whole facts, or the counts of groups."""

import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from stoke_apps.forecasting.backtest import trials
from stoke_apps.forecasting.backtest.backtest import Backtest, Measure
from stoke_apps.forecasting.backtest.trials import CUTS, Trial, at_each_cut
from stoke_apps.forecasting.counts.amounts import typical
from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.counts.smoothing import Quantity, Tally
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.forecasting.lists.listing import EventList, EventLister
from stoke_apps.forecasting.lists.proposals import ListFilter
from stoke_apps.forecasting.question import ForecastRequest
from stoke_apps.output.table_files import named_triples
from stoke_common.arrays import Doubles, Ints
from stoke_common.console import log
from stoke_common.facts import Facts, Triples
from stoke_train.counting.history import ROLES
from stoke_train.runs.folder import Run, Trained


@dataclass(frozen=True)
class ListAnswer:
    frame: pl.DataFrame
    facts: Triples
    backtest: Backtest
    amounts: Backtest | None  # of the facts that had occurred, if amounts are asked for


@dataclass(frozen=True)
class CountAnswer:
    frame: pl.DataFrame
    name_columns: list[str]
    tally: Tally
    groups: Ints  # of each row
    backtest: Backtest


def unit_of(events: EventLog) -> Quantity:
    return "rows" if events.amount is None else "amounts"


def _filter_of(events: EventLog, question: ForecastRequest) -> ListFilter:
    return ListFilter(**events.ids_of(question.narrowed), new_only=question.new_only, each=question.each)


def list_facts(events: EventLog, question: ForecastRequest, run: Trained | None) -> ListAnswer:
    assert question.top is not None
    tally = events.whole_facts(question.horizons)
    wanted = _filter_of(events, question)
    lister = EventLister(tally, events.loaded.context if run else None)
    cuts = tally.cuts_before(events.cut, CUTS)
    if isinstance(run, Run):
        cuts = _after_fitting(run, cuts, events)
    elif run:
        log.warning(
            "%s has no record of the facts that it was trained on. If yours are among them, the backtest flatters it.",
            run.name,
        )
    with events.loaded.hardware().threads(1) if run else nullcontext():  # as NumPy has, and for the same reason
        at_each_cut("reading the past", lister.prepare, lister.cuts_to_prepare([events.cut, *cuts]))
    tried = at_each_cut("backtest", partial(trials.of_list, lister, wanted, question.top), cuts)
    with trials.on_one_thread():
        listed, baselines = lister.listing(events.cut, wanted, question.top)
    backtest = _summed_up(events, tally, Measure.HIT_RATE, tried, baselines.names)
    if not len(listed.facts):
        log.warning("Nothing in the past suggests such a fact. Narrow the list less.")
    sizes = {"expected": listed.expected_rows}
    of_amounts = None
    if question.amount is not None:
        sizes, of_amounts = _amounts_of_facts(events, tally, listed, wanted)
    frame = pl.DataFrame(named_triples(events.loaded.catalog, listed.facts)).with_columns(
        chance=listed.chances[:, 0], new=listed.is_new, **_span(events, tally, len(listed.facts)), **sizes
    )
    frame = frame.with_columns(_later_columns(events, question, tally, tally.groups.find(listed.facts), listed.chances))
    order = _in_natural_order(frame[question.each]) if question.each else np.arange(len(frame))
    return ListAnswer(frame[order], listed.facts[order], backtest, of_amounts)


def _in_natural_order(names: pl.Series) -> Ints:
    """Return the order of the names.

    Numbers in names count as numbers, so that customer 9 comes before customer 10. Equal names keep their order.
    """
    keys = [(re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name) for name in names]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def _amounts_of_facts(
    events: EventLog, tally: Tally, listed: EventList, wanted: ListFilter
) -> tuple[dict[str, Doubles], Backtest]:
    """Forecast the amounts of some facts.

    Each fact is a group. One that has never occurred gets its expected rows, at the usual amount of a row.
    """
    forecaster = CountForecaster(tally, "amounts")
    is_wanted = wanted.allows(tally.history.facts[tally.groups.first_fact].triples, ROLES)
    backtest = _backtest(events, forecaster, lambda expected: np.flatnonzero(is_wanted[: len(expected)]))
    counts = forecaster.at(events.cut)
    past = forecaster.smoothing(events.cut)
    rows = past.sums("rows", 8)[: past.size]
    amounts = past.sums("amounts", 8)[: past.size]
    if_new = listed.expected_rows * typical(amounts / rows, rows)
    columns = {
        "expected": (counts.expected, if_new),
        "low": (counts.low, np.minimum(if_new, 0)),
        "high": (counts.high, np.maximum(if_new, 0)),
    }
    group = tally.groups.find(listed.facts)
    sizes = {
        name: np.where(listed.is_new, new, of_known.take(group, mode="clip"))
        for name, (of_known, new) in columns.items()
    }
    return sizes, backtest


def count_groups(events: EventLog, question: ForecastRequest) -> CountAnswer:
    """Forecast each group's rows or amount.

    A name that narrows the question is one more column to group by, so that it changes no figure.
    """
    assert question.by is not None
    wanted = _filter_of(events, question)
    narrowing_roles = [role for role in question.narrowed if role not in question.by]
    tally, names, first_row = events.grouped([*question.by, *narrowing_roles], question.horizons)
    forecaster = CountForecaster(tally, unit_of(events))
    is_wanted = wanted.allows(first_row.triples, ROLES)

    def largest(expected: Doubles) -> Ints:
        groups = np.flatnonzero(is_wanted[: len(expected)])
        return groups[np.argsort(-expected[groups], kind="stable")[: question.top]]

    backtest = _backtest(events, forecaster, largest)
    counts = forecaster.at(events.cut)
    groups = largest(counts.expected)
    if not len(groups):
        log.warning("No row in the past is such. Narrow the question less.")
    columns = {name: names[name].gather(groups) for name in names.columns[: len(question.by)]}
    figures = {"chance": counts.chances[:, 0], "expected": counts.expected, "low": counts.low, "high": counts.high}
    frame = pl.DataFrame(columns | {name: values[groups] for name, values in figures.items()})
    if question.amount is None:
        frame = frame.cast({"low": pl.Int64, "high": pl.Int64})
    frame = frame.with_columns(**_span(events, tally, len(groups)))
    frame = frame.with_columns(_later_columns(events, question, tally, groups, counts.chances[groups]))
    return CountAnswer(frame, list(columns), tally, groups, backtest)


def _backtest(events: EventLog, forecaster: CountForecaster, choose: Callable[[Doubles], Ints]) -> Backtest:
    tally = forecaster.tally
    tried = (trials.of_counts(forecaster, choose, cut) for cut in reversed(tally.cuts_before(events.cut, CUTS)))
    return _summed_up(events, tally, Measure.SQUARED_ERROR, tried)


def _summed_up(
    events: EventLog, tally: Tally, measure: Measure, tried: Iterable[Trial | None], baselines: Iterable[str] = ()
) -> Backtest:
    span = partial(events.span, steps=tally.period)
    return Backtest(measure, tried, tally.horizons, events.cut, span, events.period, baselines, events.silent_since)


def _span(events: EventLog, tally: Tally, rows: int) -> dict[str, pl.Series]:
    span = events.span(events.cut, tally.period)
    return {end: pl.repeat(time, rows, dtype=pl.String, eager=True) for end, time in span.items()}


def _later_columns(
    events: EventLog, question: ForecastRequest, tally: Tally, groups: Ints, chances: Doubles
) -> list[pl.Series]:
    """Return the chance by each of several horizons, and what `happened` after the time of --as-of."""
    columns = []
    if len(tally.horizons) > 1:
        columns += [
            pl.Series(f"chance_{horizon}", chance) for horizon, chance in zip(tally.horizons, chances.T, strict=True)
        ]
    if question.as_of is not None:
        happened = pl.Series("happened", tally.happened(events.cut, unit_of(events))[groups])
        if question.amount is None:
            happened = happened.cast(pl.Int64)
        has_ended = events.cut + tally.period <= events.last
        columns.append(happened if has_ended else happened.clear(len(groups)))
    return columns


def _after_fitting(run: Run, cuts: list[int], events: EventLog) -> list[int]:
    """Return the cuts that lie after all facts that the run's weights were fitted or chosen on."""
    chunks = (chunk for split in ("train", "valid") for chunk in map(Facts.from_array, run.fact_chunks(split)))
    fitted_to = max(int(chunk.time.max()) for chunk in chunks if len(chunk))
    later = [cut for cut in cuts if events.clock.real(cut) >= fitted_to]
    time = run.manifest.time.last_label(fitted_to)
    if events.clock.real(events.cut) < fitted_to:
        log.warning("The run was fitted on facts up to %s, so it has seen what it is asked to forecast.", time)
    elif later != cuts:
        log.info("The run was fitted on facts up to %s, so only later periods are tested.", time)
    return later
