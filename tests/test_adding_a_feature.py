"""The recipe of docs/architecture.md, followed on a copy of the source."""

import ast
import json
import math
import os
import shutil
import subprocess
import sys

import pytest

from stoke_prep.shards import StokeError
from stoke_train import Predictor, train
from stoke_train.runs.folder import Run
from stoke_train.variants.forecaster import built_in
from tests.support import ROOT, TINY_FORECAST, edit_json, named_facts, write_splits

RELEASE = ROOT / "tests/fixtures/release-2"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
USE_THE_COPY = """
import json, sys
import stoke_prep, stoke_train
folder, questions = sys.argv[1], json.loads(sys.argv[2])
shards = stoke_prep.build(input=f"{folder}/in", out=f"{folder}/shards", task="forecast")
stoke_train.train(shards.folder, f"{folder}/new", start="random", epochs=1)
predictor = stoke_train.Predictor(f"{folder}/stored")
print(json.dumps([{a.entity: a.score for a in predictor.predict(*question, top=30)} for question in questions]))
"""


class AddFeature(ast.NodeTransformer):
    """Adds `is_new_here`, which is always 1. It goes first in the list, so every other feature changes its column."""

    def visit_Assign(self, node):
        target = node.targets[0]
        if isinstance(target, ast.Name) and target.id == "OF_CANDIDATE":
            fields = node.value.args[0]
            fields.keys.insert(0, ast.Constant("is_new_here"))
            fields.values.insert(0, ast.Constant(None))
        if isinstance(target, ast.Subscript) and getattr(target.slice, "value", None) == "popular":
            return [node, *ast.parse(f"{ast.unparse(target.value)}['is_new_here'] = 1").body]
        return node


@pytest.mark.slow
def test_a_stored_run_scores_the_same_after_a_feature_is_added(tmp_path, forecast_shards):
    """The copy has this checkout's compiled kernels, as after a `git pull`. Their own file is not the one edited."""
    source = shutil.copytree(ROOT / "pipeline", tmp_path / "pipeline") / "stoke_prep/candidates"
    for module in (source / "features.py", source / "describing.py"):
        module.write_text(ast.unparse(AddFeature().visit(ast.parse(module.read_text()))))
    name = next(name for name in EXPECTED["runs"] if Run(RELEASE / name).settings.family == "forecast")
    stored = Run(shutil.copytree(RELEASE / name, tmp_path / "stored"))
    write_splits(tmp_path / "in", **{split: named_facts(stored, split) for split in ("train", "valid", "test")})

    command = [sys.executable, "-c", USE_THE_COPY, tmp_path, json.dumps(EXPECTED["questions"])]
    paths = os.pathsep.join(map(str, [tmp_path / "pipeline", ROOT / "trainer", ROOT / "apps"]))
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}, cwd=tmp_path)

    for found, best in zip(json.loads(printed), EXPECTED["runs"][name]["all"], strict=True):
        assert {entity: math.log(found[entity]) for entity in best} == pytest.approx(best, abs=1e-4)
    new = Run(tmp_path / "new")
    column = new.settings.model.candidate_features.index("is_new_here")
    assert set(next(new.shards().batches("test")).candidates.features[:, column].tolist()) == {61}  # the byte of 1
    with pytest.raises(StokeError, match=r"later release \(is_new_here\). Upgrade"):
        Predictor(new.folder)


def test_a_run_records_its_features_its_candidates_and_its_first_weights(tmp_path, forecast_shards, forecast_run):
    run, edition = train(forecast_shards.folder, tmp_path, max_steps=1), built_in.newest()
    definition = json.loads((run / "run.json").read_text())["definition"]
    assert definition["built_in_id"] == edition.id
    assert definition["candidate_features"] == edition.definition["features"]
    assert json.loads((run / "dataset.json").read_text())["candidates"] == edition.definition["candidates"]
    assert TINY_FORECAST["head_size"] != 64 and Run(forecast_run).settings.model.built_in_id is None


def test_a_run_whose_candidates_follow_a_later_rule_is_refused(tmp_path, forecast_run):
    run = shutil.copytree(forecast_run, tmp_path / "run")
    edit_json(run / "dataset.json", lambda manifest: manifest["candidates"].update(revision=99))
    with pytest.raises(StokeError, match="revision 99"):
        Predictor(run)
