"""What earlier releases left out of a shard folder. No other code of the pipeline knows that there were any.

When a release adds a key to the manifest, give it a line here, with the value that describes the folders before it.
"""

import json
from copy import deepcopy
from typing import Any

import pyarrow.parquet as pq

_KEYS: dict[str, Any] = {
    "task": "complete",
    "horizon": None,
    "features": [],
    "query_features": [],
    "candidates": {},
    "week": None,
    "built_in_edition": None,
    "row_contents": ["tree"],
    "strategy_signature": None,
    "headers": {},
    "extends": [],
}
_OF_FORECASTS = {"built_in_edition": 2, "row_contents": ["tree", "candidates"]}
_OPTIONS = dict.fromkeys(
    (
        "header",
        "missing",
        "two_sided",
        "intervals",
        "time_zone",
        "sheet",
        "separator",
        "skip_lines",
        "not_missing",
        "latest_year",
        "extend",
    )
)
TIME_AXIS_KEY = b"stoke.time"  # in the metadata of facts.parquet


def upgrade(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of any release's `manifest.json`, as this release would have written it."""
    options = _OPTIONS | record["options"]
    if "reader" not in options:  # the first reader moved every time to UTC, unless it was told otherwise
        options |= {"reader": 1, "time_zone": options["time_zone"] or "UTC"}
    of_task = _OF_FORECASTS if record.get("task") == "forecast" else {}
    return deepcopy(_KEYS | of_task) | record | {"options": options}


def recorded_time_axis(facts: pq.FileMetaData) -> dict[str, Any]:
    """Return what the footer of `facts.parquet` says of the time axis.

    In the first release, that was the last step alone.
    """
    if axis := (facts.metadata or {}).get(TIME_AXIS_KEY):
        return dict(json.loads(axis))
    column = facts.schema.names.index("time")
    ranges = (facts.row_group(i).column(column).statistics for i in range(facts.num_row_groups))
    return {"steps": 1 + max(times.max for times in ranges if times)}
