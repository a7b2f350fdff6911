"""The real logs on which stoke-forecast and stoke-review are measured. They need $STOKE_DATA."""

import os
from pathlib import Path
from typing import NamedTuple

from stoke_prep.building.benchmarks import fetch


class Log(NamedTuple):
    title: str
    file: str | None  # None for a benchmark's folder
    days: int = 7
    columns: str | None = None
    amount: str | None = None
    time_format: str | None = None


LOGS = {
    "retail": Log("Retail", "business/retail.csv.gz", columns="customer,product,date", amount="amount"),
    "flights": Log("Flights", "business/flights.csv.gz", columns="tailnum,origin,dest,date", amount="dep_delay"),
    "tgbl-uci": Log("Messages", "streams/tgbl-uci.csv.gz", time_format="unix"),
    "icews14": Log("ICEWS14", None),
    "icews18": Log("ICEWS18", None),
    "sphinx": Log("Sphinx history", "sphinx-history.csv.gz", days=30),
}


def path_of(name: str) -> Path:
    file = LOGS[name].file
    return Path(os.environ["STOKE_DATA"], file) if file else fetch(name, "forecast").paths[0].parent
