"""One self-contained HTML page for a forecast. It has no script, and Jinja escapes every name."""

from typing import Any

import numpy as np

from stoke_common.facts import Facts
from stoke_train.forecasting import charts
from stoke_train.forecasting.result import EventForecast
from stoke_train.prediction.page import template

_PERIODS_DRAWN = 20
_FACTS_SHOWN, _MOST_OF_THE_SAME, _MOST_ELSEWHERE = 6, 3, 2


def render(forecast: EventForecast) -> str:
    history, backtest, axis = forecast.history, forecast.backtest, forecast.loaded.catalog.manifest.time
    first = max(history.first, history.last - _PERIODS_DRAWN * forecast.ahead + 1)
    with charts.default_style():
        timelines = charts.Timelines(first, history.last, forecast.ahead)
        listed = zip(forecast.events.to_dicts(), *forecast.listed.facts.columns(), strict=True)
        events = [event | _evidence(forecast, timelines, *ids) for event, *ids in listed]
        drawn = [charts.against_counting(backtest), charts.stated_against_true(backtest)] if backtest.trials else []
    return template("forecasting", "report.html").render(
        forecast=forecast,
        span=forecast.span,
        unit=axis.unit,
        drawn_from=axis.label(first),
        events=events,
        summary=forecast.loaded.summary,
        model=forecast.loaded.model_name,
        backtest=backtest,
        charts=drawn,
    )


def _evidence(
    forecast: EventForecast, timelines: charts.Timelines, subject: int, relation: int, target: int
) -> dict[str, Any]:
    """The earlier facts behind a listed one: the same fact, others between the two, and the same act elsewhere."""
    facts, catalog = forecast.history.facts, forecast.loaded.catalog
    facts = facts[(facts.subject == subject) | ((facts.subject == target) & (facts.object == subject))]
    is_same_act = (facts.subject == subject) & (facts.relation == relation)
    is_between_the_two = (facts.subject != subject) | (facts.object == target)
    same = facts[is_same_act & is_between_the_two]
    others = facts[~is_same_act & is_between_the_two]
    elsewhere = facts[is_same_act & ~is_between_the_two]
    # Where they are too many, the earlier parts make way.
    shown = Facts.concatenate([elsewhere[-_MOST_ELSEWHERE:], others, same[-_MOST_OF_THE_SAME:]])[-_FACTS_SHOWN:]
    label = catalog.manifest.time.label
    return {
        "timeline": timelines.draw([same.time, others.time, elsewhere.time]),
        "times": len(same),
        "last": label(same.time[-1]) if len(same) else "",
        "between": len(others),
        "elsewhere": len(elsewhere),
        "facts": [
            (label(f.time), catalog.entities[f.subject], catalog.relations[f.relation], catalog.entities[f.object])
            for f in shown[np.argsort(-shown.time, kind="stable")].rows()
        ],
    }
