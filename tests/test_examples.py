"""The commands of the README and of docs/getting-started.md work as they stand.

To save time, the synthetic log is cut to one month, and training stops after a few steps. Only the demo runs in full.
"""

import ast
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from stoke_prep.shards import Shards
from tests.support import ROOT, invoke, python, results, rows

_, *EXAMPLES = (ROOT / "docs/getting-started.md").read_text(encoding="utf-8").split("\n## ")
WRITTEN = {
    "analyst": {"report.html": "<svg", "suspects.csv": "plausibility", "lists.csv": "expected"},
    "researcher": {"table.tex": r"$\pm$", "again/metrics.json": "baselines"},
}


def code_in(text, language="sh"):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


FEW_STEPS = 'stoke-train() { command stoke-train "$@" --max-steps 3 --eval-limit 200; }\n'
ONE_MONTH = f"""import runpy, sys, pathlib
runpy.run_path({str(ROOT / "examples/demo_events.py")!r})
file = pathlib.Path(sys.argv[1])
header, *rows = file.read_text().splitlines(keepends=True)
file.write_text(header + "".join(row for row in rows if ",2024-03-" in row))
"""


def run_in_a_clone(folder, script):
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "examples/demo_events.py").write_text(ONE_MONTH)
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("example", "folder"), list(zip(EXAMPLES, WRITTEN, strict=True)), ids=list(WRITTEN))
@pytest.mark.slow
def test_a_worked_example(tmp_path, example, folder):
    run_in_a_clone(tmp_path, FEW_STEPS + code_in(example))
    for name, text in WRITTEN[folder].items():
        assert text in (tmp_path / "artifacts" / folder / name).read_text(encoding="utf-8")


@pytest.mark.slow
def test_building_on_it_runs_from_top_to_bottom(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/building-on-it.md").read_text(encoding="utf-8")
    modules = (
        "prep.cli",
        "train.cli.train",
        "apps.cli.evaluate",
        "apps.cli.predict",
        "apps.cli.export",
        "apps.cli.compare",
    )
    names = ("stoke-prep", "stoke-train", "stoke-eval", "stoke-predict", "stoke-export", "stoke-compare")
    commands = {name: f"stoke_{module}:main" for name, module in zip(names, modules, strict=True)}
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, {"__name__": "page"})
        for program, *words in map(shlex.split, code.splitlines() if language == "sh" else ()):
            if program == "python":
                monkeypatch.setattr(sys, "argv", words)
                runpy.run_path(str(ROOT / words[0]))
            else:
                steps = f"--max-steps={1 if '--encoder' in words else 20}"
                shortened = {"stoke-train": [steps, "--eval-limit=20"]}.get(program, [])
                if "--seeds" in words:
                    shortened = ["--max-steps=1", "--hidden-size=8"]
                invoke(resolve_name(commands[program]), *words, *shortened)
    printed = capsys.readouterr().out
    assert "'sampled_from'" in printed and "'time': '2024-" in printed and "Answer(entity='Eskland'" in printed
    for name in ("own_model", "nearby_mask"):
        assert (ROOT / f"examples/{name}.py").read_text().split('"""', 2)[-1].strip() in page


@pytest.mark.slow
def test_the_walkthrough_shows_what_its_commands_give(tmp_path):
    page = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
    line, tree, columns = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    printed = run_in_a_clone(tmp_path, code_in(page).replace("examples/", f"{ROOT}/examples/"))
    assert line in (tmp_path / "events.csv").read_text() and printed.endswith(tree)
    row = rows(Shards(tmp_path / "shards"), "test").row(356, named=True)
    assert [row[name] for name in ("subject", "relation", "answer", "time")] == [22, 1, 46, 85]
    for name, *values in map(str.split, columns.splitlines()[1:]):
        assert row[name] == list(map(int, values))


@pytest.mark.slow
def test_the_demo_beats_the_simple_rules_and_the_readme_goes_on_from_it(tmp_path):
    first_screen, rest = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Results")
    printed = run_in_a_clone(tmp_path, "sh examples/demo.sh\n" + FEW_STEPS + code_in(rest))
    test = results(tmp_path / "artifacts/runs/demo")["test"]
    assert test["preset"] == "mini" and all(test["mrr"] > rule["mrr"] + 0.01 for rule in test["baselines"].values())
    assert re.search(r"has not seen\.\n +1 +[\d.]+ +Galvmark\n.*without 2024-03-11", printed)
    assert (ROOT / "examples/rotary_time.py").read_text().split('"""', 2)[-1].strip() in first_screen
    own_model = code_in(first_screen, "python").replace("artifacts/icews05-15", str(tmp_path / "artifacts/demo"))
    assert 0.2 < ast.literal_eval(python(own_model).stdout)["mrr"] < test["mrr"]
