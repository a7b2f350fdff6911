"""Facts that the context lacks, though they usually come with one that it has.

A *rule* says that a fact between two entities brings another between them, either way round, within a step.
"""

import numpy as np
import polars as pl

from stoke_apps.auditing.judging import as_facts, as_frame, log_probability
from stoke_apps.prediction.context import Context
from stoke_common.facts import FACT_COLUMNS

_SHIFTS = (-1, 0, 1)
_PRIOR_CASES = 5  # cases against every rule, so that one seen twice is not certain
_MOST_RAISED = 3_000_000  # the weakest rules are dropped, past so many facts


def proposals(context: Context, subject: int | None, count: int) -> pl.DataFrame:
    """Return the `count` facts with the highest `confidence`: the share of its cases in which their best rule holds."""
    facts = as_frame(context.facts.at_start)
    causes = as_frame(context.history.facts).rename({"relation": "cause"})
    held = pl.concat(
        causes.with_columns(pl.col("time") + shift)
        .join(facts, ["subject", "object", "time"])
        .group_by("cause", "relation")
        .agg(held=pl.len(), shift=pl.lit(shift, pl.Int32))
        for shift in _SHIFTS
    ).filter((pl.col("cause") != pl.col("relation")) | (pl.col("shift") != 0))
    rules = held.join(causes.group_by("cause").len(), "cause")
    rules = rules.select("cause", "relation", "shift", confidence=pl.col("held") / (pl.col("len") + _PRIOR_CASES))
    if subject is not None:
        causes = causes.filter(subject=subject)
    rules = rules.join(causes.group_by("cause").len(), "cause")
    rules = rules.sort(-pl.col("confidence"), "cause", "relation", "shift")
    raised = pl.col("len").cast(pl.Int64)
    return (
        causes.join(rules.filter(raised.cum_sum() - raised < _MOST_RAISED), "cause")
        .with_columns(pl.col("time") + pl.col("shift"))
        .filter(pl.col("time").is_between(context.first_step, context.last_step))
        .group_by(FACT_COLUMNS)
        .agg(pl.col("confidence").max())
        .join(facts, FACT_COLUMNS, "anti")
        .sort(-pl.col("confidence"), *FACT_COLUMNS)
        .head(count)
    )


def likeliest(context: Context, proposed: pl.DataFrame) -> pl.DataFrame:
    """Return the proposals with their `plausibility`, the highest first.

    It is the rule's log-odds plus the model's log-probabilities of the two ends.
    """
    confidence = proposed["confidence"].to_numpy()
    score = np.log(confidence / (1 - confidence)) + log_probability(context, as_facts(proposed))
    return proposed.with_columns(plausibility=score).sort("plausibility", descending=True, maintain_order=True)
