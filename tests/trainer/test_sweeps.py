"""A config with several runs, and the tables and figures that compare them."""

import re
import shlex

import numpy as np
import pytest

from stoke_apps.cli.compare import main as stoke_compare
from stoke_apps.comparison import plots
from stoke_prep.shards import StokeError
from stoke_train import compare, evaluate, sweep, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.config.experiment import read_experiment
from stoke_train.runs.folder import Run
from tests.support import ROOT, TINY, TINY_FAST, invoke, random_facts, read_log, results, write_facts

CONFIG = """preset = "fast"
members = 1
epochs = 2
seeds = [0, 1]
head-size = [8, 4]
[build]
input = '{facts}'
strategy = "wide"
budget = 12
[[runs]]
name = "_wide $x$"
[[runs]]
build.budget = 2
"""
NAMES = ["_wide-x-,head_size=8", "_wide-x-,head_size=4", "head_size=8,budget=2", "head_size=4,budget=2"]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "a.toml").write_text(CONFIG.format(facts=write_facts(folder / "facts.tsv", random_facts(200))))
    return folder / "a.toml"


@pytest.fixture(scope="module")
def grid(config):
    return sweep(config, config.with_name("out"))


def test_each_point_of_a_grid_is_the_run_that_its_flags_give(grid, tmp_path):
    table = compare(grid)
    assert table["run"].to_list() == [str(grid / name) for name in NAMES]
    assert table.select("head_size", "budget", "seeds").rows() == [
        (size, budget, 2) for budget in ("12", "2") for size in ("8", "4")
    ]
    assert len(list((grid / "shards").iterdir())) == 2
    last = grid / NAMES[-1] / "seed-1"
    alone = train(Run(last).shards().folder, tmp_path, preset="fast", members=1, epochs=2, head_size=4, seed=1)
    assert results(alone) == results(last)


@pytest.mark.slow
def test_a_sweep_pauses_and_resumes(config, grid, tmp_path):
    paused = invoke(stoke_train, "--config", config, "--out", tmp_path, "--max-minutes=0").stderr.splitlines()[-1]
    assert "has not started" in invoke(stoke_compare, tmp_path, code=1).stderr
    done = invoke(stoke_train, *shlex.split(paused)[2:], "--max-minutes=9")
    assert done.stdout.count("Hits@10") == 8 and f"{NAMES[-1]}, seed 1" in done.stdout
    invoke(stoke_compare, *shlex.split(done.stderr.splitlines()[-1])[2:])
    assert compare(tmp_path).drop("run").equals(compare(grid).drop("run"))
    assert "holds a run" in invoke(stoke_train, "--config", config, "--out", tmp_path, code=1).stderr


def test_a_flag_wins_over_a_list(config, tmp_path):
    out = sweep(config, tmp_path, head_size=4, seed=3, max_steps=1)
    assert sorted(path.parent.relative_to(out).as_posix() for path in out.glob("*/*/run.json")) == [
        "_wide-x-/seed-3",
        "budget=2/seed-3",
    ]


@pytest.mark.parametrize("name", ["caf\u00e9", "cafe\u0301"])
def test_a_name_gives_one_folder_however_its_accents_were_saved(tmp_path, name):
    (tmp_path / "a.toml").write_text(f'[[runs]]\nname = "{name}"', encoding="utf-8")
    assert [variant.name for variant in read_experiment(tmp_path / "a.toml", {}, {}).variants] == ["caf\u00e9"]


def test_train_takes_seeds(wide_shards, fast_run, tmp_path):
    out = train(wide_shards.folder, tmp_path, seeds=range(2), precision="float32", **TINY_FAST)
    assert results(out / "seed-0") == results(fast_run) != results(out / "seed-1")
    assert compare(out)["seeds"].to_list() == [2]


def test_model_args_make_a_grid(shards, tmp_path):
    (tmp_path / "a.toml").write_text("epochs = 1\n[[runs]]\n[[runs]]\nmodel_args.rank = [2, 3]")
    out = sweep(tmp_path / "a.toml", tmp_path / "out", shards=shards.folder, model="examples.tntcomplex:TNTComplEx")
    assert compare(out)["model_args.rank"].to_list() == [None, "2", "3"]
    assert compare(out, columns=["rank"]).columns[1] == "model_args.rank"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs = [1, 0]", "--epochs must be at least 1"),
        ("epochs = []", "empty list"),
        ("epochs = [1, 1]", "share the folder"),
        ("hidden_size = [16, 15]", "multiple of --attention-heads"),
        ('[[runs]]\nname = "a"\n[[runs]]\nname = "A"', "share the folder"),
        ('[[runs]]\nname = "shards"', "cannot be called"),
        ("[[runs]]\nseeds = [1]", "above the first"),
        ("[[runs]]\nepocs = 1", "Did you mean epochs"),
        ("runs = 3", r"\[\[runs\]\]"),
        ('[[runs]]\nbuild = {dataset = "demo", windw = 1}', "no setting 'windw'"),
        ('[[runs]]\nbuild = {dataset = "demo", strategy = "os:getcwd"}', "would run its code"),
        ('[build]\ndataset = "demo"', "both `shards` and a"),
        ('[[runs]]\nmodel = "os:getcwd"', "would run its code"),
    ],
)
def test_a_mistake_in_any_run_stops_all_before_the_first(shards, tmp_path, text, message):
    (tmp_path / "a.toml").write_text(f"shards = '{shards.folder}'\npreset = 'small'\n{text}")
    with pytest.raises(StokeError, match=message):
        sweep(tmp_path / "a.toml", tmp_path / "out")
    assert not list(tmp_path.rglob("run.json"))


def test_the_columns_can_be_chosen(grid):
    printed = invoke(stoke_compare, grid, "--columns", "epochs,Hits@10,head-size").stdout
    header = ["Run", "epochs", "head_size", "Seeds", "Hits@10", "Hits@10 less the first", "95% interval"]
    assert re.split(r"\s{2,}", printed.splitlines()[0]) == header
    assert compare(grid, columns="hits@10")["hits@10"].equals(compare(grid)["hits@10"])
    assert "--columns must be one of mrr" in invoke(stoke_compare, grid, "--columns", "rank", code=1).stderr


@pytest.mark.parametrize("by", ["subject_frequency", "answer_in_tree", "direction"])
def test_a_breakdown_over_seeds_is_the_mean_of_each_seeds(grid, by):
    of_seeds = [evaluate(grid / NAMES[0] / f"seed-{seed}").breakdown()[by] for seed in (0, 1)]
    table = compare(grid, by=by, baselines=True)
    assert len(table) == 6 * len(of_seeds[0]) > 6
    for row in table.filter(run=str(grid / NAMES[0])).to_dicts():
        figures = [of_seed[row[by]]["mrr"] for of_seed in of_seeds]
        assert (row["mrr"], row["mrr_sd"]) == pytest.approx((np.mean(figures), np.std(figures, ddof=1)))
        assert (row["queries"], row["mrr_diff"]) == (of_seeds[0][row[by]]["queries"], None)
    assert by in invoke(stoke_compare, grid, "--by", by).stdout


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each figure that is saved."""
    axes, save = [], plots.Figure.savefig
    monkeypatch.setattr(plots.Figure, "savefig", lambda own, *a, **k: (axes.append(own.axes[0]), save(own, *a, **k)))
    return axes


def test_a_plot_has_a_line_for_each_value_of_the_other_settings(grid, tmp_path, drawn):
    table = compare(grid, plot=tmp_path / "plot.png", against="head-size", measure="hits@3", baselines=True)
    lines = {bars.get_label().strip(): bars.lines[0].get_xydata().tolist() for bars in drawn[0].containers}
    figures = table["hits@3"].to_list()
    assert lines == {
        "budget 12": [[4, pytest.approx(figures[1])], [8, pytest.approx(figures[0])]],
        "budget 2": [[4, pytest.approx(figures[3])], [8, pytest.approx(figures[2])]],
    }
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "Give both" in invoke(stoke_compare, grid, "--plot", tmp_path / "a.png", code=1).stderr


def test_learning_curves_are_the_logs_means(grid, tmp_path, drawn):
    invoke(stoke_compare, grid, "--curves", tmp_path / "curves.svg")
    logs = [[line["mrr"] for line in read_log(grid / NAMES[0] / f"seed-{seed}") if "mrr" in line] for seed in (0, 1)]
    np.testing.assert_allclose(drawn[0].lines[0].get_xydata(), np.stack([[1, 2], np.mean(logs, axis=0)], 1))
    assert len(drawn[0].get_legend().texts) == 4 and "<svg" in (tmp_path / "curves.svg").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "runs"), [("table-4", 9), ("figure-3", 8)])
def test_the_papers_table_and_figure_run_on_the_demo(tmp_path, monkeypatch, drawn, name, runs):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / f"examples/{name}.toml").read_text()
    (tmp_path / "a.toml").write_text(text.replace('"icews14"', '"demo"'))
    sweep("a.toml", max_steps=1, eval_limit=20, **TINY | {"preset": "mini"})
    for line in re.findall(r"#   stoke-compare (.*)", text):
        printed = invoke(stoke_compare, *line.split(), "--eval-limit=20").stdout
        assert printed.count(f"artifacts/{name}/") == runs
    points = [axes.containers[0].lines[0].get_xdata().tolist() for axes in drawn]
    assert points == ([[0, 2, 5, 10, 14], [1, 2, 3, 4]] if name == "figure-3" else [])
