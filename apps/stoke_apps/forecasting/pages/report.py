"""A forecast as one self-contained page."""

from itertools import pairwise

from stoke_apps.forecasting.answers import ListAnswer, unit_of
from stoke_apps.forecasting.backtest import verdicts
from stoke_apps.forecasting.pages import charts
from stoke_apps.forecasting.pages.rows import Row, fact_rows, group_rows
from stoke_apps.forecasting.result import ForecastResult
from stoke_apps.forecasting.text import coverage, number, outcome
from stoke_apps.output.pages import fill, percent
from stoke_common.console import counted


def render(result: ForecastResult) -> str:
    events, question, answer = result.events, result.question, result.answer
    if isinstance(answer, ListAnswer):
        template, drawn = "facts.html", charts.of_list(answer.backtest)
        rows = fact_rows(events, events.whole_facts(question.horizons), answer.frame, answer.facts, question.each)
    else:
        template, drawn = "counts.html", charts.of_counts(answer.backtest)
        unit, columns = unit_of(events), answer.name_columns
        rows = group_rows(events, answer.tally, unit, events.cut, answer.frame, columns, answer.groups)
    for row in rows:
        row["more"] = _more_figures(result, row)
    if role := question.each:
        for before, row in pairwise(rows):
            row["starts"] = row[role] != before[role]
    period = question.horizons[0]
    return fill(
        f"forecasting/pages/{template}",
        events.paths,
        result.warnings,
        data=events.title,
        summary=events.loaded.summary,
        model=events.loaded.model_name,
        question=question,
        word=events.word,
        span=result.span,
        unit=events.axis.unit,
        period=f"this {events.axis.unit}" if period == 1 else f"these {counted(period, events.axis.unit)}",
        rows=rows,
        outcome=outcome(result),
        has_happened=result.has_happened,
        backtest=answer.backtest,
        verdict=verdicts.verdict(answer.backtest),
        verdict_is_a_warning=verdicts.is_bad_news(answer.backtest),
        charts=drawn,
        number=number,
        coverage=coverage,
    )


def _more_figures(result: ForecastResult, row: Row) -> str:
    """All but the row's leading one."""
    question, parts = result.question, []
    if question.by is not None:
        parts += [f"between {number(row['low'])} and {number(row['high'])}", f"any at all: {percent(row['chance'])}"]
    elif question.amount is not None:
        parts.append(
            f"{question.amount}: {number(row['expected'])}, between {number(row['low'])} and {number(row['high'])}"
        )
    for horizon in question.horizons[1:]:
        parts.append(f"within {counted(horizon, result.events.axis.unit)}: {percent(row[f'chance_{horizon}'])}")
    if result.has_happened:
        parts.append(f"happened: {number(row['happened'])}")
    return "; ".join(parts)
