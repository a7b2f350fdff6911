"""Counts as of a cut, against plain ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoke_train.counting.history import History, RunningCounts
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
def test_running_counts_are_the_decayed_counts_at_each_cut(facts, cuts):
    history = History(as_facts(list(facts)))
    objects = history.groups("object")
    counts, names = RunningCounts(history, objects, half_life=2), history.facts.object[objects.first_fact]
    for cut in sorted(cuts):
        expected = [sum(0.5 ** ((cut - t) / 2) for _, _, o, t in facts if o == name and t <= cut) for name in names]
        assert counts.advance_to(cut) == pytest.approx(np.array(expected))
