"""Nothing from nothing, something from something, and stated is observed: for every command that makes a claim.

`python -m benchmarks.claims` does the same on many more logs.
"""

from collections import Counter

import pytest

from tests.claims import checks
from tests.claims.logs import KINDS, make_log

pytestmark = pytest.mark.slow
SEEDS = {kind: seed for seed, kind in enumerate(KINDS)}
WRONG_FACTS = {"a bank's export": "object", "a growing shop": "junk", "a ledger": "spelling"}


def total(counts):
    found = Counter()
    for part in counts:
        found.update(part)
    return found


def test_reviews_of_unchanged_logs_flag_as_seldom_and_hold_as_often_as_stated():
    found = total(
        checks.review_of_no_change(traits, SEEDS[kind], unit)
        for kind, traits in KINDS.items()
        for unit in checks.units_of(traits)
    )
    assert found["flagged"] <= 0.1 * found["reviews"]
    assert found["held"] / found["intervals"] == pytest.approx(0.8, abs=0.05)
    assert found["p under 0.2"] / found["p-values"] == pytest.approx(0.2, abs=0.03)
    assert 0.002 < found["p under 0.01"] / found["p-values"] < 0.02


def test_a_plain_change_is_first_and_flagged():
    found = Counter()
    for kind, traits in KINDS.items():
        for unit in checks.units_of(traits):
            if changes := checks.changes_for(traits, unit):
                found.update(checks.review_of_a_change(traits, SEEDS[kind], unit, changes[SEEDS[kind] % len(changes)]))
    assert found["first"] == found["changes"] > 50
    assert found["found"] >= 0.95 * found["changes"]


def test_counts_claim_no_lead_where_there_is_no_pattern():
    steady = [kind for kind, traits in KINDS.items() if traits.is_steady]
    logs = (make_log(KINDS[kind].patternless(), SEEDS[kind]) for kind in steady)
    found = total(checks.forecast_of(log, by="subject") for log in logs)
    assert found["leads"] <= 1
    assert found["stated"] == pytest.approx(found["came true"], rel=0.03)


@pytest.mark.parametrize("cycle", ["hour", "month", "year"])
@pytest.mark.parametrize("unit", ["rows", "amounts"])
def test_counts_lead_where_groups_have_rhythms(cycle, unit):
    log = make_log(KINDS[f"own {cycle} in {unit}"], 0)
    assert checks.forecast_of(log, by="subject", amount=log.amount if unit == "amounts" else None)["leads"]


def test_a_list_claims_no_lead_and_no_certainty_where_there_is_no_pattern():
    found = checks.forecast_of(make_log(KINDS["gap"].patternless(), 0))
    assert not found["leads"]
    assert found["stated"] == pytest.approx(found["came true"], abs=0.1) and found["stated"] < 0.35


def test_a_list_has_the_habits_with_their_chances():
    found = checks.forecast_of(make_log(KINDS["a growing shop"], 0))
    assert found["stated"] == pytest.approx(found["came true"], abs=0.05) and found["came true"] > 0.85


@pytest.mark.parametrize("command", ["audit", "review"])
@pytest.mark.parametrize(("kind", "wrong"), WRONG_FACTS.items())
def test_a_wrong_fact_is_among_the_first(command, kind, wrong):
    assert checks.wrong_fact(KINDS[kind], 0, wrong, command)["listed"]


@pytest.mark.parametrize("task", ["complete", "forecast"])
@pytest.mark.parametrize("has_habits", [True, False])
def test_first_answers_are_true_as_often_as_their_chances_say(task, has_habits):
    traits = KINDS["a bank's export"]
    found = checks.answers_of(traits if has_habits else traits.patternless(), 0, task)
    stated = found["chances"] / found["answers"]
    assert stated == pytest.approx(found["true answers"] / found["answers"], abs=0.1)
    assert stated > 0.5 if has_habits else stated < 0.15
