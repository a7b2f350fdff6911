"""What `stoke-train` chooses and says when it is given shards alone, and when it is stopped early."""

import json
import shlex
import shutil
import signal
from dataclasses import replace

import pytest
import torch

from stoke_apps.cli.compare import main as stoke_compare
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_prep.cli import main as stoke_prep
from stoke_train.cli.text import metrics_table
from stoke_train.cli.train import main as stoke_train
from stoke_train.evaluation import published
from stoke_train.runs.checkpoint import read_progress
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.training import plan
from stoke_train.training.step import Stepper
from tests.support import TINY, edit_json, flags, invoke, results

SHORT = ["--encoder=random", "--layers=1", "--hidden-size=12", "--attention-heads=2", "--intermediate-size=8"]


@pytest.fixture
def plug_in_a_gpu(monkeypatch):
    """The card is found, and the CPU does its work."""

    def plug_in():
        monkeypatch.setattr(plan, "choose_device", lambda _: torch.device("cuda", 0))
        monkeypatch.setattr(Hardware, "on", lambda *_: Hardware(torch.device("cpu")))

    return plug_in


def command_after(words, text):
    (line,) = (line for line in text.splitlines() if line.startswith(words))
    return shlex.split(line.split(": stoke-train ")[1])


def test_a_cpu_trains_mini_and_says_why_for_how_long_and_how_to_have_the_other(shards, tmp_path):
    done = invoke(stoke_train, "--shards", shards.folder, "--out", tmp_path, "--device=cpu", "--max-steps=2")
    why, other, what, how_long = done.stderr.splitlines()[:4]
    assert "mini, since this runs on a CPU" in why and "--preset paper" in other and what.startswith("Training mini")
    assert "the whole run takes about" in how_long
    assert results(tmp_path)["test"]["preset"] == "mini"
    assert json.loads(invoke(stoke_eval, "--run", tmp_path, "--json").stdout)["preset"] == "mini"
    for shown in (done, invoke(stoke_eval, "--run", tmp_path), invoke(stoke_compare, tmp_path)):
        assert "own data, preset mini" in shown.output


def test_a_gpu_trains_paper_but_a_resumed_run_keeps_its_preset(shards, tmp_path, plug_in_a_gpu):
    def train(name, *words):
        done = invoke(stoke_train, "--shards", shards.folder, "--out", tmp_path / name, "--resume", *SHORT, *words)
        return Run(tmp_path / name).settings.run.preset, done.stderr

    train("from-cpu", "--device=cpu", "--max-steps=1")
    plug_in_a_gpu()
    preset, said = train("new", "--max-steps=1")
    assert preset == "paper" and "paper, since this runs on a GPU" in said and "--preset mini" in said
    preset, said = train("from-cpu", "--max-steps=2")
    assert preset == "mini" and "since this runs" not in said


def test_forecast_shards_keep_their_default_on_a_gpu(forecast_shards, tmp_path, plug_in_a_gpu):
    plug_in_a_gpu()
    invoke(stoke_train, "--shards", forecast_shards.folder, "--out", tmp_path, "--max-steps=1")
    assert Run(tmp_path).settings.run.preset == "fast"


def test_after_ctrl_c_in_the_first_epoch_the_printed_commands_rank_and_go_on(shards, tmp_path, monkeypatch):
    call = Stepper.__call__

    def interrupted(stepper, share, step):
        if step == 2:
            signal.raise_signal(signal.SIGINT)
        return call(stepper, share, step)

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", interrupted)
        said = invoke(stoke_train, "--shards", shards.folder, "--out", tmp_path, *flags(TINY), code=130).stderr
    assert "--max-steps 3" in invoke(stoke_eval, "--run", tmp_path, code=1).stderr
    assert "recency, untrained" in invoke(stoke_train, *command_after("To rank", said)).stdout
    assert read_progress(Run(tmp_path)).step == 3
    invoke(stoke_train, *command_after("Next", said))
    assert read_progress(Run(tmp_path)).step == Run(tmp_path).planned_steps


@pytest.mark.parametrize("limit", ["--max-steps=3", "--config=limit.toml"])
def test_after_max_steps_the_printed_command_goes_on_to_the_end(shards, tmp_path, monkeypatch, limit):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "limit.toml").write_text("max_steps = 3")
    said = invoke(stoke_train, "--shards", shards.folder, "--out", "run", *flags(TINY), limit).stderr
    assert f"after step 3 of {Run('run').planned_steps}" in said
    assert "To go on" not in invoke(stoke_train, *command_after("To go on", said)).stderr
    assert read_progress(Run("run")).step == Run("run").planned_steps


def test_the_papers_figure_stands_beside_a_benchmarks_test_split_alone(
    shards, small_run, forecast_shards, tmp_path, monkeypatch
):
    manifest, found = Run(small_run).manifest, results(small_run)
    figures = published.published_for(replace(manifest, dataset="icews05-15"))
    assert metrics_table("", found, figures).split()[-5:] == ["published", "0.712", "0.605", "0.790", "0.885"]
    assert "published" not in metrics_table("", {"valid": found["valid"]}, figures)
    assert published.published_for(manifest) is None
    assert published.published_for(replace(forecast_shards.manifest, dataset="icews14")) is None
    monkeypatch.setattr(published, "published_for", lambda _: figures)
    assert "0.712" in invoke(stoke_eval, "--run", small_run).stdout
    assert "published" not in invoke(stoke_eval, "--run", small_run, "--filter=static").stdout
    assert "0.712" in invoke(stoke_train, "--shards", shards.folder, *flags(TINY), "--out", tmp_path).stdout


def test_a_runs_own_config_repeats_it_though_its_preset_has_gained_settings(shards, tmp_path):
    earlier = ["--no-role-segments", "--average=0", "--max-steps=2", *SHORT]
    invoke(stoke_train, "--shards", shards.folder, "--preset=mini", "--out", tmp_path / "old", *earlier)
    new, config = ("role_segments", "average"), tmp_path / "old/config.toml"
    edit_json(tmp_path / "old/run.json", lambda record: [record["settings"].pop(name) for name in new])
    config.write_text("".join(line for line in config.read_text().splitlines(True) if not line.startswith(new)))
    invoke(stoke_train, "--config", config, "--out", tmp_path / "again")
    assert results(tmp_path / "again") == results(tmp_path / "old")
    invoke(stoke_train, "--config", shutil.copy(config, tmp_path / "own.toml"), "--out", tmp_path / "today")
    assert Run(tmp_path / "today").settings.model.mini.role_segments


def test_a_default_run_names_the_next_rung_and_its_commands_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke(stoke_prep, "build", "--dataset", "demo")
    short = ["--max-steps=1", "--eval-limit=9", "--hidden-size=8"]
    said = invoke(stoke_train, "--shards", "artifacts/demo", *short).stderr
    building, training = (shlex.split(line)[1:] for line in said.splitlines() if line.startswith("  stoke-"))
    invoke(stoke_prep, *building)
    said = invoke(stoke_train, *training, *short).stderr
    assert "does better" not in invoke(stoke_train, *command_after("On the ICEWS", said), *short).stderr
