"""A review as one self-contained page."""

from stoke_apps.forecasting.answers import unit_of
from stoke_apps.forecasting.pages.rows import group_rows
from stoke_apps.forecasting.text import number
from stoke_apps.output.pages import fill
from stoke_apps.reviewing.result import ReviewResult
from stoke_apps.reviewing.text import TITLES


def render(result: ReviewResult) -> str:
    events, grouping = result.events, result.grouping
    lists = {
        name: group_rows(
            events, grouping.tally, unit_of(events), result.cut, result.lists[name], grouping.names.columns, own.groups
        )
        for name, own in result.flagged.items()
    }
    return fill(
        "reviewing/review.html",
        events.paths,
        result.warnings,
        result=result,
        data=events.title,
        summary=events.loaded.summary,
        lists=lists,
        titles=TITLES,
        surprises=result.lists["surprises"].to_dicts(),
        number=number,
    )
