"""What a count or a review says of one generated log, as numbers that the three tests add up over many."""

from collections import Counter

import numpy as np

from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.reviewing.unusual import movers
from stoke_read.options import LogOptions
from stoke_read.sources import locate
from tests.claims.logs import PLANTED, make_log

LEVELS = (0.01, 0.2)  # of p


def units_of(traits):
    return ("rows",) if traits.intervals else ("rows", "amounts")


def changes_for(traits, unit):
    """Return the changes that are plain in such a log. In 20 rows, only a huge amount is."""
    of_rows = [] if traits.tiny else ["tripled", "stopped"]
    if unit == "amounts":
        return [*of_rows, "huge amount"] if not traits.tiny else []
    return ["stopped"] if traits.monthly else of_rows


def reviewed(log, unit):
    """Return the movers of the last period as `Review` finds them, with their names. No fact is judged."""
    amount = log.amount if unit == "amounts" else None
    events = EventLog(locate(log.rows), LogOptions(**log.reading), log.period, amount=amount, is_reviewed=True)
    tally, names, _ = events.grouped(["subject"], (log.period,))
    found = movers(CountForecaster(tally, unit), events.cut - log.period)
    return found, names["subject"].gather(found.groups).to_list()


def of_an_unchanged_log(traits, unit, seed):
    """Count the review's flags, and how often its intervals and its p-values were borne out."""
    found, _ = reviewed(make_log(traits, seed), unit)
    tally = Counter(logs=1, flagged=int(found.significant.any()), groups=len(found.p))
    # A whole number near 0 is inside an interval more often than that says.
    is_sizeable = (found.low != 0) & (found.high != 0) & ((unit == "amounts") | (found.expected >= 5))
    tally["intervals"] = int(is_sizeable.sum())
    tally["held"] = int(np.sum(is_sizeable & (found.low <= found.seen) & (found.seen <= found.high)))
    for level in LEVELS:
        tally[f"p {level}"] = np.sum(found.p <= level).item() / 2  # Each side has a p of its own.
    return tally


def of_a_changed_log(traits, unit, seed, change):
    found, names = reviewed(make_log(traits, seed, change), unit)
    return Counter(planted=1, found=int(names[0] == PLANTED and found.significant[0]))
