"""What each command claims of one generated log, as numbers that the three tests add up over many."""

from collections import Counter

import numpy as np
import polars as pl

from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.reviewing.unusual import movers
from stoke_read.options import LogOptions
from stoke_read.sources import locate
from stoke_train import Forecast, Predictor, Review, audit
from tests.claims.logs import PLANTED, make_log

LEVELS = (0.01, 0.2)  # of p
_ASKED = 400  # questions of each log


def units_of(traits):
    return ("rows",) if traits.intervals else ("rows", "amounts")


def changes_for(traits, unit):
    """Return the changes that are plain in such a log."""
    if traits.tiny:
        return []
    if unit == "rows":
        return ["stopped"] if traits.monthly else ["tripled", "stopped"]
    if traits.rhythm_in == "amounts" and traits.rhythm != "year":
        return ["huge amount"]  # The few rows of the busy time decide a sum, and their number varies by as much.
    return ["tripled", "stopped", "huge amount"]


def reviewed(log, unit):
    """Return the movers of the last period as `Review` finds them, with their names. No fact is judged."""
    amount = log.amount if unit == "amounts" else None
    events = EventLog(locate(log.rows), LogOptions(**log.reading), log.period, amount=amount, is_reviewed=True)
    tally, names, _ = events.grouped(["subject"], (log.period,))
    found = movers(CountForecaster(tally, unit), events.cut - log.period)
    return found, names["subject"].gather(found.groups).to_list()


def review_of_no_change(traits, seed, unit):
    """Count the review's flags, and how often its intervals and its p-values were borne out."""
    found, _ = reviewed(make_log(traits, seed), unit)
    counts = Counter(reviews=1, flagged=int(found.significant.any()))
    if traits.monthly and unit == "rows":
        return counts  # Nothing varies, so every interval holds.
    # A whole number near 0 is inside an interval more often than that says.
    is_sizeable = (found.low != 0) & (found.high != 0) & ((unit == "amounts") | (found.expected >= 5))
    counts["intervals"] = int(is_sizeable.sum())
    counts["held"] = int(np.sum(is_sizeable & (found.low <= found.seen) & (found.seen <= found.high)))
    counts["p-values"] = 2 * len(found.p)  # Each side has its own.
    for level in LEVELS:
        counts[f"p under {level}"] = int(np.sum(found.p <= level))
    return counts


def review_of_a_change(traits, seed, unit, change):
    found, names = reviewed(make_log(traits, seed, change), unit)
    return Counter(changes=1, first=int(names[0] == PLANTED), found=int(names[0] == PLANTED and found.significant[0]))


def forecast_of(log, **question):
    """Count whether a lead over the simple rules is claimed, and how the chances of the backtest were borne out."""
    found = Forecast(log.rows, ahead=log.period, **log.reading, **question)
    chances = found.as_json()["backtest"]
    if "by" in question:
        (chances,) = chances["horizons"].values()
    stated, came_true = (chances[figure] or 0 for figure in ("stated", "came_true"))
    return Counter({"forecasts": 1, "leads": int(found.clear_win), "stated": stated, "came true": came_true})


def _with_a_wrong_fact(log, kind):
    """Return the rows with a changed copy of the planted subject's last one, and that fact's names."""
    row = log.rows.filter(subject=PLANTED).tail(1)
    if kind == "object":  # one of another subject's habits
        row = row.with_columns(object=pl.lit(log.rows.filter(subject="s3")["object"].mode().min()))
    elif kind == "spelling":
        row = row.with_columns(relation=pl.lit("byus"))
    else:
        row = row.with_columns(subject=pl.lit("foo"), relation=pl.lit("bar"), object=pl.lit("baz"))
    return pl.concat([log.rows, row]), row.row(0)[:3]


def wrong_fact(traits, seed, kind, command):
    """Count whether `command`, which is "audit" or "review", puts a wrong fact among its first three."""
    log = make_log(traits, seed)
    rows, wrong = _with_a_wrong_fact(log, kind)
    if command == "audit":
        listed = audit(events=rows, top=3, device="cpu", **log.reading)
    else:
        listed = Review(rows, last=log.period, top=3, **log.reading).surprises
    return Counter({"wrong facts": 1, "listed": int(wrong in listed.select("subject", "relation", "object").rows())})


def answers_of(traits, seed, task):
    """Hide some facts, ask for their objects, and count how often the first answer was true beside its chance."""
    log = make_log(traits, seed)
    time = "start" if traits.intervals else "time"
    rows = log.rows
    facts = rows.unique(["subject", "object", time], maintain_order=True).sample(fraction=1, shuffle=True, seed=seed)
    if task == "forecast":
        last_times = rows[time].unique().sort().tail(log.period)
        hidden = facts.filter(pl.col(time).is_in(last_times.implode())).head(_ASKED)
        given = rows  # A forecast sees nothing of a question's own time.
    else:
        # A question lacks one answer. Nothing in the data could tell that it lacks several.
        hidden = facts.head(min(_ASKED, len(facts) // 10)).unique(["subject", time], maintain_order=True)
        given = rows.join(hidden, ["subject", "object", time], "anti")
    hidden = hidden.filter(pl.col("subject").is_in(given["subject"].implode()))
    predictor = Predictor(facts=given, task=task, device="cpu", **log.reading)
    counts = Counter()
    for subject, when in hidden.select("subject", time).rows():
        (answer,) = predictor.predict(subject, "buys", "?", str(when), top=1, hide_known=task == "complete")
        then = rows.filter(pl.lit(when).is_between(time, "end" if traits.intervals else time))
        came_true = not then.filter(subject=subject, object=answer.entity).is_empty()
        counts.update({"answers": 1, "chances": answer.chance, "true answers": int(came_true)})
    return counts
