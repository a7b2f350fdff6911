"""Counts as of a cut, against plain ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoke_common.arrays import changes
from stoke_train.counting.decayed import DecayedCounts, running_counts
from stoke_train.counting.history import History
from tests.support import as_facts

FACT = st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 3), st.integers(-3, 12))
PLACES = {"subject": 0, "relation": 1, "object": 2}


@given(st.lists(FACT, min_size=1), st.lists(FACT, min_size=1), st.sets(st.sampled_from(list(PLACES))))
def test_a_groups_count_is_that_of_the_facts_up_to_each_rows_cut(facts, asked, by):
    def group(fact):
        return [fact[PLACES[role]] for role in sorted(by)]

    rows = as_facts(asked)
    expected = [sum(group(fact) == group(row) and fact[3] <= row[3] for fact in set(facts)) for row in asked]
    assert History(as_facts(facts)).groups(*sorted(by)).count(rows, rows.time).tolist() == expected


@given(st.sets(FACT, min_size=1), st.lists(st.integers(-5, 15), min_size=1))
def test_decayed_counts_at_a_cut_and_at_each_fact(facts, cuts):
    def plain(name, cut):
        return sum(0.5 ** ((cut - t) / 2) for _, _, o, t in facts if o == name and t <= cut)

    history = History(as_facts(list(facts)))
    objects = history.groups("object")
    for cut in cuts:
        names = history.facts.object[objects.first_fact[: objects.number_as_of(cut)]]
        assert DecayedCounts(history, cut, 1).sums(objects, 2) == pytest.approx([*(plain(n, cut) for n in names), 0])
    by_object = history.facts[objects.in_order]
    running = running_counts(by_object.time, changes([by_object.object]), np.array([2.0]))[:, 0]
    at_end_of_step = {(fact.object, fact.time): count for fact, count in zip(by_object.rows(), running, strict=True)}
    assert at_end_of_step == pytest.approx({key: plain(*key) for key in at_end_of_step})
