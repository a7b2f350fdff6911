"""The notebooks of examples/ run, at a tiny size."""

import json
import shutil

import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.support import ROOT, TINY

pytestmark = pytest.mark.slow


def outputs_of(name, folder, first="", **parameters):
    notebook = nbformat.read(ROOT / "examples" / name, 4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += f"\n{first}"
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]


def test_an_analysts_week(tmp_path):
    outputs = outputs_of("analysts_week.ipynb", tmp_path, CUSTOMERS=10, WEEKS=6)
    review, lists, takings = (output for output in outputs if "<iframe" in output.get("text/html", ""))
    assert "customer 0" in review["text/plain"].split("Silences")[0]
    assert "for each &lt;bdi&gt;customer" in lists["text/html"] and "department 3" in takings["text/html"]
    assert len(pl.read_excel(tmp_path / "next-week.xlsx")) == 30 and (tmp_path / "takings.html").exists()


def test_the_paper_is_repeated_across_a_disconnection(tmp_path):
    settings = TINY | {"batch_size": 4096, "log_every": 1, "eval_limit": 100}
    for steps in (2, 5):  # the second call pauses for a copy at the first epoch's end
        shutil.rmtree(tmp_path / "artifacts/runs", ignore_errors=True)
        parameters = {"BACKUP": "drive", "MINUTES_BETWEEN_COPIES": 0, "SETTINGS": settings | {"max_steps": steps}}
        outputs = outputs_of("repeat_the_paper.ipynb", tmp_path, DATASET="demo", **parameters)
    log = [json.loads(line) for line in (tmp_path / "drive/demo-paper/log.jsonl").read_text().splitlines()]
    assert [entry["step"] for entry in log if "loss" in entry] == [1, 2, 3, 4, 5]
    assert [entry["step"] for entry in log if "mrr" in entry] == [2, 3, 5]  # the first call's is still there
    assert "recency, untrained" in outputs[-2]["text/plain"] and "image/png" in outputs[-1]


def test_the_papers_notebook_asks_for_a_restart_after_an_upgrade(tmp_path):
    with pytest.raises(CellExecutionError, match=r"Restart the kernel: it has loaded pyarrow 18\.1\.0"):
        outputs_of("repeat_the_paper.ipynb", tmp_path, first="import pyarrow; pyarrow.__version__ = '18.1.0'")
