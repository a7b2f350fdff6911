"""Seeded synthetic logs whose truth is known, with traits that real logs have.

A fault that is found on some log adds a trait here. Every command that makes a claim is then tried on it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

PLANTED = "s0"  # the subject to which a change is done
CHANGES = ("tripled", "stopped", "huge amount")
_OBJECTS = 40
_PLANTED_ROWS = 30  # in a usual period


@dataclass(frozen=True)
class Traits:
    """With none switched on, each subject's rows come at random, at a rate of its own, and with like amounts."""

    gap: bool = False  # three periods are lost, and end one period before the last
    refunds: bool = False
    negative: bool = False  # all amounts are
    typo: bool = False  # one amount is mistyped, and reversed a little later
    monthly: bool = False  # one row for each account and month
    rhythm: str | None = None  # "hour", "week", "month" or "year"
    rhythm_in: str = "rows"  # or "amounts"
    own_rhythm: bool = False  # each subject is busy at a time of its own
    trend: bool = False
    turnover: bool = False  # subjects come and go
    huge_account: bool = False
    tiny: bool = False  # 20 rows
    plain_numbers: bool = False  # for times
    intervals: bool = False
    habits: bool = True  # a subject keeps to a few objects

    @property
    def is_steady(self):
        """Whether the number of rows has no pattern in time, so that no forecast can beat a plain mean."""
        has_busy_times = self.rhythm is not None and self.rhythm_in == "rows"
        return not (has_busy_times or self.trend or self.turnover or self.intervals)

    def patternless(self):
        """Return the same traits, for a log in which no fact says anything about another."""
        return replace(self, habits=False)


def _rhythms():
    for cycle in ("hour", "week", "month", "year"):
        for unit in ("rows", "amounts"):
            yield f"{cycle} in {unit}", Traits(rhythm=cycle, rhythm_in=unit)
            yield f"own {cycle} in {unit}", Traits(rhythm=cycle, rhythm_in=unit, own_rhythm=True)


_SWITCHES = ("gap", "refunds", "negative", "typo", "monthly", "trend", "turnover", "huge_account", "tiny")
KINDS = {
    "plain": Traits(),
    **{name.replace("_", " "): Traits(**{name: True}) for name in (*_SWITCHES, "plain_numbers", "intervals")},
    **dict(_rhythms()),
    "a bank's export": Traits(negative=True, refunds=True, typo=True, huge_account=True, rhythm="week"),
    "a growing shop": Traits(trend=True, turnover=True, gap=True, rhythm="week"),
    "a ledger": Traits(monthly=True, typo=True, huge_account=True, rhythm="year", rhythm_in="amounts"),
}


class Axis(NamedTuple):
    unit: str
    period: int  # in steps
    periods: int

    @property
    def steps(self):
        return self.period * self.periods


class Log(NamedTuple):
    rows: pl.DataFrame
    period: int
    reading: dict  # the keywords with which a command reads it
    amount: str | None  # the column, where the log has amounts


def _axis(traits):
    if traits.monthly or traits.rhythm == "year":
        return Axis("month", 1, 72)
    if traits.rhythm == "hour":
        return Axis("hour", 4, 84)
    if traits.rhythm == "month":
        return Axis("day", 7, 40)
    return Axis("day", 7, 24)


def _times(axis, count):
    code = {"hour": "h", "day": "D", "month": "M"}[axis.unit]
    return np.datetime64("2021-01-04", code) + np.arange(count).astype(f"timedelta64[{code}]")


def _busy_times(traits, axis, subjects, rng):
    """Return [subjects, steps]: 1, or several times that where the rhythm is at its height."""
    times = _times(axis, axis.steps)
    if traits.rhythm is None:
        return np.ones((subjects, axis.steps))
    if axis.unit == "month":
        phase, phases = times.astype(int) % 12, 12
    elif traits.rhythm == "hour":
        phase, phases = times.astype(int) % 24, 24
    elif traits.rhythm == "week":
        phase, phases = times.astype(int) % 7, 7
    else:
        phase, phases = (times - times.astype("datetime64[M]")).astype(int), 28
    busy_phase = rng.integers(phases, size=subjects if traits.own_rhythm else 1)
    height = 1 + phases / 2
    return np.where(phase == np.resize(busy_phase, subjects)[:, None], height, 1.0)


def _rates(traits, axis, subjects, rng):
    """Return [subjects, steps]: the mean number of rows, before any rhythm."""
    in_a_period = np.exp(rng.uniform(np.log(2), np.log(40), subjects))
    if not traits.habits:
        in_a_period[:] = 10
    elif not traits.tiny:
        in_a_period[0] = _PLANTED_ROWS
    rates = np.tile(in_a_period[:, None] / axis.period, axis.steps)
    if traits.trend:
        rates *= np.linspace(0.4, 1.2, axis.steps)
    return rates


def _is_present(traits, axis, subjects, rng):
    """Return [subjects, steps]: whether the log can have a row of the subject then."""
    step = np.arange(axis.steps)
    is_present = np.ones((subjects, axis.steps), bool)
    if traits.turnover:
        # A leaver is a real change, so none leaves in the last periods.
        is_present[2::4] = step >= rng.integers(axis.steps, size=len(is_present[2::4]))[:, None]
        is_present[3::4] = step < rng.integers(axis.steps - 6 * axis.period, size=len(is_present[3::4]))[:, None]
    if traits.gap:
        is_present[:, -5 * axis.period : -2 * axis.period] = False
    return is_present


def make_log(traits, seed, change=None, subjects=16):
    """Return a log of who bought what. A `change` is done to the subject PLANTED, in the last period."""
    rng = np.random.default_rng(seed)
    axis = _axis(traits)
    subjects = 3 if traits.tiny else subjects
    busy = _busy_times(traits, axis, subjects, rng)
    rates = _rates(traits, axis, subjects, rng)
    if traits.rhythm_in == "rows":
        rates *= busy
    if traits.tiny:
        rates *= 20 / rates.sum()
    last_period = np.s_[0, -axis.period :]
    if change == "tripled":
        rates[last_period] *= 3
    counts = np.ones_like(rates, int) if traits.monthly else rng.poisson(rates)
    counts *= _is_present(traits, axis, subjects, rng)
    if change == "stopped":
        counts[last_period] = 0
    counts[1, -1] = max(counts[1, -1], 1)  # so that the log ends where its last period does
    subject, step = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))

    amount = _amounts(traits, subject, rng)
    if traits.rhythm_in == "amounts":
        amount *= busy[subject, step]
    changed = np.flatnonzero((subject == 0) & (step >= axis.steps - axis.period))
    if change == "tripled" and traits.monthly:
        amount[changed] *= 3
    if change == "huge amount":
        amount[changed[:1]] *= 1000
    if traits.typo:
        own_rows = np.flatnonzero(subject == seed % 2)  # of the planted subject, or of another
        mistyped = len(own_rows) // 2
        amount[own_rows[[mistyped, mistyped + 2]]] += np.array([1, -1]) * 5000 * abs(amount[own_rows[mistyped]])
    return _as_log(traits, axis, subject, step, amount, rng)


def _amounts(traits, subject, rng):
    amount = 20 * rng.lognormal(0, 0.02 if traits.monthly else 0.5, len(subject))
    if traits.refunds:
        amount[rng.random(len(amount)) < 0.08] *= -1
    if traits.huge_account:
        amount[subject == 1] *= 10_000
    return -amount if traits.negative else amount


def _as_log(traits, axis, subject, step, amount, rng):
    target = rng.integers(_OBJECTS, size=len(step))
    if traits.habits:
        target = (subject * 7 + rng.geometric(0.5, len(step)).clip(max=5)) % _OBJECTS
    times = np.arange(axis.steps) + 100 if traits.plain_numbers else _times(axis, axis.steps).astype("datetime64[ms]")
    rows = pl.DataFrame({"subject": subject, "object": target}).select(
        subject=pl.format("s{}", "subject"),
        relation=pl.lit("buys"),
        object=pl.format("o{}", "object"),
        time=pl.Series(times[step]),
    )
    reading = {} if traits.plain_numbers else {"granularity": axis.unit}
    if traits.intervals:
        end = np.minimum(step + rng.integers(3, size=len(step)), axis.steps - 1)
        rows = rows.rename({"time": "start"}).with_columns(end=pl.Series(times[end]))
        return Log(rows, axis.period, reading | {"intervals": "span"}, None)
    return Log(rows.with_columns(amount=amount.round(2)), axis.period, reading, "amount")
