"""Ranking a forecaster on rows that are built as they are needed, and never stored."""

import json
import weakref

import numpy as np
import pytest

import stoke_prep
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_common import resources
from stoke_prep.building import split_rows
from stoke_prep.shards import StokeError
from stoke_train import evaluate, train
from stoke_train.evaluation.baselines import baselines_of
from tests.support import invoke, random_facts, random_stream, write_facts


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(split_rows, "ROWS_PER_GROUP", 32)
    return write_facts(tmp_path / "facts.tsv", random_facts(600, seed=1))


@pytest.mark.parametrize(
    ("data", "asked"),
    [
        ({}, {}),
        ({"horizon": 2}, {"split": "valid", "filter": "static", "eval_limit": 30}),
        ({"split_by": "tgb"}, {"protocol": "tgb"}),
    ],
)
def test_every_figure_is_that_of_stored_shards(source, tmp_path, data, asked):
    if "split_by" in data:
        write_facts(source, random_stream(600))
    shards = stoke_prep.build(input=source, out=tmp_path / "out", task="forecast", **data)
    stored, fresh = (
        evaluate(zero_shot=True, shards=rows, **asked) for rows in (shards, stoke_prep.on_demand(input=source, **data))
    )
    assert np.array_equal(fresh.ranks, stored.ranks) and len(set(stored.ranks)) > 3
    for figures in ("metrics", "baselines", "breakdown"):
        assert getattr(fresh, figures)() == getattr(stored, figures)()
    assert fresh.table().equals(stored.table(), check_metadata=True)


def test_only_a_few_row_groups_exist_at_once(source, monkeypatch):
    build, made, alive = split_rows.SplitRows.build, [], []

    def watched(self, group):
        batch = build(self, group)
        made.append(weakref.ref(batch))
        alive.append(sum(reference() is not None for reference in made))
        return batch

    monkeypatch.setattr(split_rows.SplitRows, "build", watched)
    evaluate(zero_shot=True, shards=stoke_prep.on_demand(input=source, threads=2))
    assert len(made) > 10 and max(alive) <= 4


def test_the_command_indexes_once_and_lets_the_index_go_before_the_baselines(source, monkeypatch):
    indexes = []
    alive_at_the_baselines = []

    class WatchedRows(split_rows.SplitRows):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            indexes.append(weakref.ref(self))

    def watched_baselines(*arguments):
        alive_at_the_baselines.extend(index() is not None for index in indexes)
        return baselines_of(*arguments)

    monkeypatch.setattr("stoke_prep.building.on_demand.SplitRows", WatchedRows)
    monkeypatch.setattr("stoke_train.evaluation.ranking.baselines_of", watched_baselines)
    printed = invoke(stoke_eval, "--zero-shot", "--input", source, "--json").stdout
    assert "chance_error" in json.loads(printed)
    assert alive_at_the_baselines == [False]


def test_the_command_ranks_a_run_and_writes_nothing(forecast_run, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke(stoke_eval, "--run", forecast_run, "--input", source, "--json")
    assert list(tmp_path.iterdir()) == [source] and "no effect" not in result.stderr
    stoke_prep.build(input=source, out="out", task="forecast")
    stored = json.loads(invoke(stoke_eval, "--run", forecast_run, "--shards", "out", "--json").stdout)
    assert json.loads(result.stdout) == stored
    alone = invoke(stoke_eval, "--run", forecast_run, "--input", source, "--json", "--no-baselines")
    assert json.loads(alone.stdout) == {key: value for key, value in stored.items() if key != "baselines"}


def test_what_cannot_be_ranked_so_is_refused(fast_run, forecast_shards, source):
    with pytest.raises(StokeError, match="no forecaster"):
        evaluate(fast_run, shards=stoke_prep.on_demand(input=source))
    on_shards = ["--zero-shot", "--shards", forecast_shards.folder]
    assert "does not go with --shards" in invoke(stoke_eval, *on_shards, "--input", source, code=1).stderr
    assert "--horizon belongs to" in invoke(stoke_eval, *on_shards, "--horizon", 2, code=1).stderr


def test_baselines_that_will_not_fit_are_refused_before_any_work(source, tmp_path, monkeypatch):
    shards = stoke_prep.build(input=source, out=tmp_path / "out", task="forecast")
    monkeypatch.setattr(resources, "free_memory", lambda: 200_000)
    monkeypatch.setattr("stoke_train.evaluation.baselines._BYTES_FOR_A_FACT", 700)
    with pytest.raises(StokeError, match=r"The baselines of \d+ facts: that needs about 0.4 MB"):
        train(shards.folder, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    command = ["--input", source, "--zero-shot", "--json"]
    assert "--no-baselines" in invoke(stoke_eval, *command, code=1).stderr
    assert "baselines" not in json.loads(invoke(stoke_eval, *command, "--no-baselines").stdout)
