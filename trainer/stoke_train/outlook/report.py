"""One self-contained HTML page for a forecast. It has no script, and Jinja escapes every name."""

from typing import Any

import numpy as np

from stoke_common.arrays import Ints
from stoke_train.outlook import charts
from stoke_train.outlook.outlook import Outlook
from stoke_train.prediction.page import template

_PERIODS_DRAWN, _FACTS_SHOWN = 20, 6


def render(outlook: Outlook) -> str:
    history, backtest, catalog = outlook.history, outlook.backtest, outlook.known.catalog
    axis, facts = catalog.manifest.time, history.facts
    first = max(history.first, history.last - _PERIODS_DRAWN * outlook.ahead + 1)
    timelines = charts.Timelines(first, history.last, outlook.ahead)

    def evidence(fact: Ints) -> dict[str, Any]:
        own = facts[(facts[:, 0] == fact[0]) | ((facts[:, 0] == fact[2]) & (facts[:, 2] == fact[0]))]
        asked = (own[:, 0] == fact[0]) & (own[:, 1] == fact[1])
        between = (own[:, 0] != fact[0]) | (own[:, 2] == fact[2])
        same, others, elsewhere = own[asked & between], own[between & ~asked], own[asked & ~between]
        latest = np.concatenate([elsewhere[-2:], others[-_FACTS_SHOWN:], same[-_FACTS_SHOWN // 2 :]])[-_FACTS_SHOWN:]
        return {
            "timeline": timelines.draw([part[:, 3] for part in (same, others, elsewhere)]),
            "times": len(same),
            "last": axis.label(same[-1, 3]) if len(same) else "",
            "between": len(others),
            "elsewhere": len(elsewhere),
            "facts": [
                (axis.label(t), catalog.entities[s], catalog.relations[r], catalog.entities[o])
                for s, r, o, t in latest[np.argsort(-latest[:, 3], kind="stable")]
            ],
        }

    rows = zip(outlook.events.to_dicts(), outlook.listed.facts, strict=True)
    return template("outlook", "report.html").render(
        outlook=outlook,
        span=outlook.span,
        unit=axis.unit,
        drawn_from=axis.label(first),
        events=[event | evidence(fact) for event, fact in rows],
        summary=outlook.known.summary,
        model=outlook.known.model_name,
        backtest=backtest,
        charts=[chart(backtest) for chart in (charts.against_counting, charts.stated_against_true) if backtest.trials],
    )
