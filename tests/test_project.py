"""The project as a whole: its packaging and its scripts."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, python


def test_help_imports_no_heavy_library():
    code = """import sys, stoke_prep.cli
from stoke_apps.cli import audit, compare, evaluate, export, predict, reports
from stoke_train.cli import train
print({"numpy", "pyarrow", "polars", "torch"} & set(sys.modules))"""
    assert python(code).stdout == "set()\n"


@pytest.mark.slow
def test_the_papers_method_loads_nothing_that_it_does_not_use(shards, tmp_path):
    code = """import sys, stoke_prep, stoke_train
stoke_prep.build(input=sys.argv[1], out=sys.argv[2], window=3)
tiny = {"encoder": "random", "layers": 1, "hidden_size": 12, "intermediate_size": 4, "max_steps": 1}
stoke_train.train(sys.argv[2], sys.argv[3], preset="paper", **tiny)
print(*sys.modules)"""
    loaded = python(code, shards.folder.parent / "facts.tsv", tmp_path / "shards", tmp_path / "run").stdout.split()
    assert {"stoke_prep.trees.window", "stoke_train.model"} < set(loaded)
    unused = ("stoke_prep.candidates.", "stoke_train.variants", "stoke_train.counting.history", "stoke_apps")
    assert [name for name in loaded if name.startswith(unused)] == []


@pytest.mark.slow
def test_a_forecast_without_a_run_loads_neither_torch_nor_numba(shards, tmp_path):
    code = """import sys; sys.modules.update(torch=None, numba=None)
from stoke_apps.cli.reports import forecast as main
for flags in (["--html", sys.argv[2]], ["--by", "subject"]):
    main([sys.argv[1], "--json", *flags], standalone_mode=False)"""
    lines = python(code, shards.folder.parent / "facts.tsv", tmp_path / "report.html").stdout.splitlines()
    assert json.loads(lines[0])["events"] and json.loads(lines[1])["groups"]


@pytest.mark.slow
def test_every_command_and_the_citation_give_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for command in project["scripts"]:
        printed = subprocess.check_output([Path(sys.executable).with_name(command), "--version"], text=True)
        assert printed == f"stoke-tkg {project['version']}\n"
    assert f"\nversion: {project['version']}\n" in (ROOT / "CITATION.cff").read_text()


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_every_package(tmp_path):
    for name in ("pipeline", "trainer", "apps"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = {"/".join(path.relative_to(tmp_path).parts[1:]) for path in tmp_path.glob("*/stoke_*/**/*.*")}
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == files


@pytest.mark.slow
def test_the_gpu_script_in_two_slices_without_polars(shards, forecast_shards, tmp_path):
    code = """import runpy, sys; sys.modules.update(polars=None, numba=None)
for minutes in ("0", "5"):
    sys.argv[6:] = ["--tiny", "--minutes", minutes]
    runpy.run_path("benchmarks/gpu.py", run_name="__main__")"""
    result = python(code, shards.folder, "--out", tmp_path, "--forecast", forecast_shards.folder)
    assert result.returncode == 0, result.stderr
    checks, first, second = map(json.loads, result.stdout.splitlines())
    assert checks["gap, fast, forecast"] < 1e-3
    assert max(checks["gaps, paper"].values()) < 1e-4
    assert (first["finished"], second["finished"], second["encoder"]) == (False, True, "random")
    assert second["test"]["queries"] == shards.manifest.rows("test")


@pytest.mark.slow
def test_the_gpu_script_says_when_it_has_no_pretrained_weights(shards, tmp_path):
    code = """import runpy, sys; gpu = runpy.run_path("benchmarks/gpu.py")
print(gpu["choose_settings"](gpu["Shards"](sys.argv[1]), sys.argv[2], tiny=False))"""
    result = python(code, shards.folder, tmp_path)
    assert result.stdout == "{'preset': 'paper', 'encoder': 'random'}\n"
    assert "RANDOM weights" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it asks GNU's OpenMP")
@pytest.mark.parametrize(
    ("own", "spins"), [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")]
)
def test_a_commands_threads_spin_briefly_unless_the_user_chose(own, spins, tmp_path):
    others = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    done = subprocess.run(
        [sys.executable, "-m", "stoke_train.cli.train", "--shards", tmp_path],
        env=others | own | {"OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {spins}
