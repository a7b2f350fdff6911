"""The commands of docs/getting-started.md work as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

_, *EXAMPLES = (ROOT / "docs/getting-started.md").read_text(encoding="utf-8").split("\n## ")
WRITTEN = {
    "analyst": {"report.html": "<svg", "suspects.csv": "plausibility", "lists.csv": "expected"},
    "researcher": {"table.tex": r"$\pm$", "again/metrics.json": "baselines"},
}


@pytest.mark.parametrize(("example", "folder"), list(zip(EXAMPLES, WRITTEN, strict=True)), ids=list(WRITTEN))
@pytest.mark.slow
def test_a_worked_example(tmp_path, example, folder):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(re.findall(r"```sh\n(.*?)```", example, re.DOTALL))
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, text in WRITTEN[folder].items():
        assert text in (tmp_path / "artifacts" / folder / name).read_text(encoding="utf-8")
