"""No figure rests on facts that the model was trained on, unless it says so."""

import json

import pytest

from stoke_apps.cli.compare import main as stoke_compare
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import compare, evaluate, evaluate_questions, export_model, train
from stoke_train.runs.folder import Run
from tests.support import ROOT, TINY_FAST, edit_json, invoke, named_facts, random_facts, results, write_facts

FACTS = random_facts(501)
NEW_DAY = [(s, r, o, "2020-01-21") for s, r, o, _ in FACTS[:40]]


def wide(folder, name, facts=FACTS, **options):
    source = write_facts(folder / f"{name}.tsv", facts)
    return build(input=source, out=folder / name, strategy="wide", budget=12, **options)


def tuned(start, shards):
    return train(shards.folder, f"{shards.folder}-run", start=start, max_steps=1)


def unseen(shards, split, *runs):
    seen = {fact for run in runs for fact in named_facts(Run(run), "train")}
    return [fact for fact in named_facts(shards, split) if fact not in seen]


def ranked_facts(ranking):
    rows = ranking.table().to_pylist()[::2]
    return [(row["subject_name"], row["relation_name"], row["answer_name"], row["date"]) for row in rows]


@pytest.fixture(scope="module")
def resplit(tmp_path_factory):
    return wide(tmp_path_factory.mktemp("resplit"), "shards", seed=1)


@pytest.fixture(scope="module")
def second(fast_run, resplit):
    return tuned(fast_run, resplit)


@pytest.fixture(scope="module")
def model(fast_run, tmp_path_factory):
    return export_model(fast_run, tmp_path_factory.mktemp("model"))


def test_they_are_left_out_wherever_the_run_is_ranked(second, fast_run, resplit, tmp_path):
    for split in ("valid", "test"):
        clear = unseen(resplit, split, fast_run)
        left_out = len(resplit.facts(split)) - len(clear)
        recorded, ranking = results(second)[split], evaluate(second, split)
        assert ranked_facts(ranking) == clear and left_out > len(clear) > 0
        assert (recorded["overlap_left_out"], recorded["baselines"]["recency"]["queries"]) == (left_out, 2 * len(clear))
        assert recorded.items() >= ranking.metrics().items() and "sampled_from" not in recorded
    assert json.loads((second / "run.json").read_text())["inherited"]["overlap"]["test"] == {
        "overlap_left_out": left_out
    }
    words = f"without {left_out} facts that it was trained on"
    assert words in invoke(stoke_eval, "--run", second).stdout
    assert words in (export_model(second, tmp_path / "model") / "README.md").read_text()
    assert len(evaluate_questions(second, ask="relation").ranks) == len(clear)
    kept = json.loads(invoke(stoke_eval, "--run", second, "--keep-overlap", "--json").stdout)
    assert (kept["overlap_kept"], kept["queries"]) == (left_out, resplit.manifest.rows("test"))


def test_a_comparison_is_on_the_queries_that_all_have(second, resplit, tmp_path, caplog):
    fresh = train(resplit.folder, tmp_path / "fresh", **TINY_FAST, max_steps=1)
    clear = set(ranked_facts(evaluate(second)))
    whole = evaluate(fresh)
    is_clear = [fact in clear for fact in ranked_facts(whole) for _ in range(2)]
    expected = [(1 / whole.ranks[is_clear]).mean(), results(second)["test"]["mrr"]]
    assert compare([fresh, second])["mrr"].to_list() == pytest.approx(expected)
    assert "queries that all have ranked" in caplog.text
    evaluate(second, keep_overlap=True).write(tmp_path / "kept.parquet")
    assert compare([fresh, tmp_path / "kept.parquet"])["caveat"].to_list() == [None, "overlap kept"]


def test_it_is_handed_down_past_shards_that_lack_the_facts(fast_run, tmp_path):
    between = tuned(fast_run, wide(tmp_path, "part", FACTS[:200], seed=2))
    shards = wide(tmp_path, "third", seed=3, split="40/10/50")
    third = tuned(between, shards)
    assert ranked_facts(evaluate(third)) == unseen(shards, "test", fast_run, between) != unseen(shards, "test", between)
    (third / "inherited.safetensors").unlink()
    with pytest.raises(StokeError, match="missing or damaged"):
        evaluate(third)


def test_a_split_that_was_wholly_trained_on_has_no_figures(fast_run, tmp_path):
    run = tuned(fast_run, wide(tmp_path, "known", named_facts(Run(fast_run), "train"), seed=1))
    assert results(run) == {}
    with pytest.raises(StokeError, match="none is left to rank"):
        evaluate(run)


@pytest.mark.parametrize(
    "case", ["the same", "grown", "extended", "later", "other names"], ids=lambda case: case.replace(" ", "-")
)
def test_a_model_folder_is_clear_where_its_record_settles_it(model, wide_shards, tmp_path, case):
    facts, options = {
        "the same": (FACTS[::-1], {}),
        "grown": (FACTS + NEW_DAY, {}),
        "extended": (random_facts(200, seed=9), {"extend": wide_shards.folder, "seed": 7}),
        "later": ([(s, r, o, t.replace("2020", "2021")) for s, r, o, t in FACTS], {"seed": 7}),
        "other names": ([(s.upper(), r, o.upper(), t) for s, r, o, t in FACTS], {"seed": 7}),
    }[case]
    for figures in results(tuned(model, wide(tmp_path, "shards", facts, **options))).values():
        assert not figures.keys() & {"unchecked", "overlap_left_out"}


def test_otherwise_it_is_unchecked_wherever_it_is_shown(model, resplit, tmp_path):
    assert evaluate(model, shards=resplit.folder).metrics()["unchecked"] is True
    run = train(resplit.folder, tmp_path / "run", start=model, max_steps=1)
    further = train(resplit.folder, tmp_path / "further", start=run, max_steps=1)
    exported = export_model(further, tmp_path / "exported")
    assert results(run)["test"]["unchecked"] and results(further)["valid"]["unchecked"]
    assert "unchecked" in (exported / "README.md").read_text()
    ranks = tmp_path / "ranks.parquet"
    assert "unchecked" in invoke(stoke_eval, "--run", exported, "--shards", resplit.folder, "--ranks", ranks).stdout
    printed = invoke(stoke_compare, run, ranks, "--columns=mrr", "--curves", tmp_path / "curves.svg").stdout
    assert printed.count(" unchecked ") == 2 and "unchecked" in (tmp_path / "curves.svg").read_text()


def test_another_unit_of_time_is_unchecked(fast_run, tmp_path):
    assert results(tuned(fast_run, wide(tmp_path, "weeks", granularity="week")))["test"]["unchecked"]


def test_what_an_earlier_release_did_not_record_is_unchecked(fast_run, wide_shards, tmp_path):
    stored = ROOT / "tests/fixtures/release-4"
    assert evaluate(stored / "fast-model", shards=stored / "wide").metrics()["unchecked"]
    exported = export_model(stored / "fast", tmp_path / "model")
    assert "unchecked" not in evaluate(exported, shards=stored / "wide").metrics()
    extended = build(input=write_facts(tmp_path / "quiet.tsv", []), extend=stored / "wide", out=tmp_path / "more")
    assert "unchecked" not in evaluate(exported, shards=extended.folder).metrics()

    run = train(wide_shards.folder, tmp_path / "run", start=fast_run, max_steps=1)
    before = evaluate(run).metrics()
    edit_json(run / "run.json", lambda record: record.pop("inherited"))
    assert evaluate(run).metrics() == before | {"unchecked": True} != before
