"""A trained model on another graph: --start, model folders, the hub, and entities that it has never seen."""

import hashlib
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from safetensors.torch import load_file

from stoke_apps.cli.export import main as stoke_export
from stoke_apps.cli.predict import main as stoke_predict
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Forecast, Predictor, audit, evaluate, export_model, train
from stoke_train.loading import best_model, initial_model
from stoke_train.runs.folder import Run
from stoke_train.training.recipe import resolve
from tests.support import TINY_FAST, invoke, random_facts, results, write_facts

QUESTION = ("e1", "r0", "?", "2020-01-19")


def renamed(facts):
    """With one entity and one relation fewer, and others that sort before all the rest."""
    names = {"e2": "a newcomer", "r1": "a new relation"}
    return [tuple(names.get(part, part) for part in fact) for fact in facts] + [("another", "r0", "e1", "2020-01-25")]


@pytest.fixture(scope="module")
def other_shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    source = write_facts(folder / "facts.tsv", renamed(random_facts(300, seed=5)))
    return build(input=source, out=folder / "shards", strategy="wide", budget=12)


@pytest.fixture(params=["small_run", "fast_run", "forecast_run"])
def run(request):
    return request.getfixturevalue(request.param)


def test_a_start_takes_each_row_by_its_name(any_run, other_shards):
    source = best_model(Run(any_run))
    started = initial_model(resolve({"start": str(any_run)}, other_shards.manifest), other_shards)
    (old_entities, old_relations), (entities, relations) = source.vectors(), started.vectors()
    for name in ("e1", "e29"):
        assert torch.equal(
            entities[other_shards.entities.index(name)], old_entities[source.catalog.entities.index(name)]
        )
    for inverse in (0, 3):
        ours, theirs = (names.index("r2") + inverse for names in (other_shards.relations, source.catalog.relations))
        assert torch.equal(relations[ours], old_relations[theirs])
    new = entities[other_shards.entities.index("a newcomer")]
    assert new.abs().min() > 0 and not (old_entities == new).all(1).any()
    shared = [name for name in source.state_dict() if "output.weight" in name or "mix.weight" in name]
    assert shared and all(torch.equal(started.state_dict()[name], source.state_dict()[name]) for name in shared)


def test_fine_tuning_says_what_matched_and_stands_alone(any_run, other_shards, tmp_path, caplog):
    caplog.set_level(logging.INFO, "stoke")
    model = export_model(any_run, tmp_path / "model")
    tuned = train(other_shards.folder, tmp_path / "run", start=model, epochs=2, max_steps=2)
    assert "has 29 of the 31 entities and 2 of the 3 relations" in caplog.text
    model.rename(tmp_path / "gone")
    train(other_shards.folder, tuned, resume=True)
    assert Predictor(tuned).predict("a newcomer", "a new relation", "?", "2020-01-05")
    with pytest.raises(StokeError, match="Leave the flag out"):
        train(other_shards.folder, tmp_path / "unlike", start=any_run, head="copy", head_size=5, hidden_size=8)


def test_more_epochs_on_the_same_shards_never_end_worse_on_valid(run, tmp_path, caplog):
    more = train(Run(run).shards().folder, tmp_path, start=run, epochs=1)
    assert results(more)["valid"]["mrr"] >= results(run)["valid"]["mrr"] and "too good" not in caplog.text


def test_a_forecaster_is_ranked_on_another_graph_as_it_is(forecast_run, fast_run, other_shards, tmp_path):
    facts = [(f"x{s}", f"x{r}", f"x{o}", t) for s, r, o, t in random_facts(501)]
    shards = build(
        input=write_facts(tmp_path / "facts.tsv", facts), out=tmp_path / "shards", task="forecast", budget=12
    )
    for model in (forecast_run, export_model(forecast_run, tmp_path / "model")):
        assert evaluate(model, shards=shards.folder).ranks.tolist() == evaluate(forecast_run).ranks.tolist()
    with pytest.raises(StokeError, match="--start"):
        evaluate(fast_run, shards=other_shards.folder)


def test_a_model_folder_has_no_facts_or_paths_and_answers_as_its_run(run, tmp_path):
    opened, folder = Run(run), tmp_path / "model"
    invoke(stoke_export, "--run", run, "--model", folder)
    assert {path.name for path in folder.iterdir()} == {"README.md", "dataset.json", "model.json", "model.safetensors"}
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    assert not any(text.encode() in content for text in (tmp_path.parent.name, "facts.tsv", ".parquet"))
    assert (b'"e17"' in content) == (opened.manifest.task == "complete")
    assert f"{results(run)['test']['mrr']:.3f}" in (folder / "README.md").read_text()
    torch.testing.assert_close(*(load_file(own / "model.safetensors") for own in (run, folder)), rtol=0, atol=0)

    facts = write_facts(tmp_path / "facts.tsv", random_facts(501))
    printed = invoke(stoke_predict, "--model", folder, "--facts", facts, *QUESTION, "--json").stdout
    expected = {answer.entity: answer.score for answer in Predictor(run).predict(*QUESTION)}
    assert {row["entity"]: row["score"] for row in json.loads(printed)} == pytest.approx(expected, abs=1e-6)
    by_the_run = audit(run, facts=facts)["plausibility"]
    assert audit(folder, events=facts)["plausibility"].to_list() == pytest.approx(by_the_run, abs=1e-3)
    with pytest.raises(StokeError, match="holds no facts"):
        Predictor(folder)


def test_an_exported_forecaster_makes_a_list(forecast_run, tmp_path, quick, no_backtest):
    facts, model = (
        write_facts(tmp_path / "facts.tsv", random_facts(501)),
        export_model(forecast_run, tmp_path / "model"),
    )
    of_model, of_run = (Forecast(facts, run=own) for own in (model, forecast_run))
    assert of_model.events["chance"].to_list() == pytest.approx(of_run.events["chance"].to_list(), abs=1e-3)
    assert any("flatters" in warning for warning in of_model.warnings)


def test_an_export_replaces_nothing_and_drops_where_the_run_started(fast_run, wide_shards, tmp_path):
    tuned = train(wide_shards.folder, tmp_path / "run", start=fast_run, max_steps=1)
    assert fast_run.name not in (export_model(tuned, tmp_path / "model") / "model.json").read_text()
    for taken in (tmp_path / "model", fast_run, tuned / "run.json"):
        with pytest.raises(StokeError, match="is there already"):
            export_model(fast_run, taken)


@pytest.fixture
def hub(fast_run, tmp_path, monkeypatch):
    """A stand-in for the hub on the loopback address, which has the model `someone/fast`. Yields what was asked."""
    folder, asked = export_model(fast_run, tmp_path / "model"), []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            is_there = self.path.startswith("/someone/fast/resolve/")
            content = (folder / self.path.rpartition("/")[2]).read_bytes() if is_there else b""
            self.send_response(200 if is_there else 404)
            headers = {
                "X-Repo-Commit": "a" * 40,
                "ETag": hashlib.sha1(content).hexdigest(),
                "Content-Length": len(content),
            }
            for name, value in (headers if is_there else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.chdir(tmp_path)
        yield asked
        server.shutdown()


def test_a_model_loads_by_its_name_on_the_hub(hub, fast_run, tmp_path):
    facts = write_facts(tmp_path / "facts.tsv", random_facts(501))
    assert Predictor("someone/fast", facts=facts).predict(*QUESTION) == Predictor(fast_run).predict(*QUESTION)
    assert {path.rpartition("/")[2] for path in hub if "/resolve/" in path} == {
        "model.json",
        "dataset.json",
        "model.safetensors",
    }
    with pytest.raises(StokeError, match="neither a folder here nor a model"):
        Predictor("someone/else", facts=facts)
    hub.clear()
    for mistyped, given in (("model/mistyped", facts), ("runs/mistyped", None)):
        with pytest.raises(StokeError, match="is not a run"):
            Predictor(mistyped, facts=given)
    assert not hub


def test_fast_answers_about_a_new_entity_and_with_it(tmp_path):
    facts = [(f"p{i}", "meets", f"q{(7 * i + day // 10) % 20}", day) for i in range(20) for day in range(40)]
    shards = build(
        input=write_facts(tmp_path / "facts.tsv", facts), out=tmp_path / "shards", strategy="wide", budget=12
    )
    run = train(shards.folder, tmp_path / "run", **TINY_FAST | {"epochs": 3})
    added = write_facts(tmp_path / "new.tsv", [("Ann", "meets", "Bo", day) for day in (12, 13, 14, 16, 17, 18)])
    predictor = Predictor(run, add_facts=added)
    assert predictor.predict("Ann", "meets", "?", 15)[0].entity == "Bo"
    assert predictor.predict("?", "meets", "Bo", 15)[0].entity == "Ann"
    with pytest.raises(StokeError, match="A new entity needs a fact in --add-facts"):
        predictor.predict("Cy", "meets", "?", 15)
