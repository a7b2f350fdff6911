"""A forecast as one self-contained page."""

from itertools import groupby
from operator import itemgetter

from stoke_apps.forecasting.answers import ListAnswer, unit_of
from stoke_apps.forecasting.backtest import verdicts
from stoke_apps.forecasting.pages import charts
from stoke_apps.forecasting.pages.rows import Row, fact_rows, group_rows
from stoke_apps.forecasting.result import ForecastResult
from stoke_apps.forecasting.text import coverage, outcome
from stoke_apps.forecasting.words import number, share
from stoke_apps.output.pages import fill, percent
from stoke_common.console import counted


def render(result: ForecastResult) -> str:
    events = result.events
    question = result.question
    answer = result.answer
    if isinstance(answer, ListAnswer):
        template = "facts.html"
        drawn = charts.of_list(answer.backtest)
        rows = fact_rows(events, events.whole_facts(question.horizons), answer.frame, answer.facts, question.each)
    else:
        template = "counts.html"
        drawn = charts.of_counts(answer.backtest)
        unit = unit_of(events)
        columns = answer.name_columns
        rows = group_rows(events, answer.tally, unit, events.cut, answer.frame, columns, answer.groups)
    for row in rows:
        row["more"] = _more_figures(result, row)
    own_lists = []
    if question.each:
        own_lists = [(name, list(its_rows)) for name, its_rows in groupby(rows, itemgetter(question.each))]
    return fill(
        f"forecasting/pages/{template}",
        events.paths,
        sorted(result.warnings, key=lambda warning: not warning.startswith(verdicts.DO_NOT_RELY)),
        data=events.title,
        summary=events.loaded.summary,
        model=events.loaded.model_name,
        question=question,
        word=events.word,
        span=result.span,
        unit=events.axis.unit,
        period=events.period,
        rows=rows,
        own_lists=own_lists,
        outcome=outcome(result),
        has_happened=result.has_happened,
        backtest=answer.backtest,
        verdict=verdicts.verdict(answer.backtest),
        verdict_is_a_warning=verdicts.is_bad_news(answer.backtest),
        charts=drawn,
        record=verdicts.record,
        number=number,
        share=share,
        coverage=coverage,
    )


def _more_figures(result: ForecastResult, row: Row) -> str:
    """Spell all of a row's figures but the leading one."""
    question = result.question
    parts = []
    if question.by is not None:
        parts.append(f"between {number(row['low'])} and {number(row['high'])}")
        parts.append(f"chance of at least one row: {percent(row['chance'])}")
    elif question.amount is not None:
        parts.append(
            f"{question.amount}: {number(row['expected'])}, between {number(row['low'])} and {number(row['high'])}"
        )
    for horizon in question.horizons[1:]:
        parts.append(f"within {counted(horizon, result.events.axis.unit)}: {percent(row[f'chance_{horizon}'])}")
    if result.has_happened:
        parts.append(f"happened: {number(row['happened'])}")
    return "; ".join(parts)
