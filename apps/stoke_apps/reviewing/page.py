"""A review as one self-contained page."""

from stoke_apps.forecasting.answers import unit_of
from stoke_apps.forecasting.pages.rows import group_rows
from stoke_apps.forecasting.words import number, share
from stoke_apps.output.pages import fill
from stoke_apps.reviewing.result import ReviewResult
from stoke_apps.reviewing.text import NONE, TITLES, beside_its_past


def render(result: ReviewResult) -> str:
    events = result.events
    grouping = result.grouping
    lists = {}
    unit = unit_of(events)
    columns = grouping.names.columns
    for name, listed in result.groups.items():
        frame = result.lists[name]
        lists[name] = group_rows(events, grouping.tally, unit, result.cut, frame, columns, listed.groups[: len(frame)])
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
        share=share,
        period=events.period,
        beside_its_past=beside_its_past,
        none_found=NONE,
    )
