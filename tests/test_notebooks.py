"""The notebooks of examples/ run, at a tiny size."""

import json

import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, TINY

pytestmark = pytest.mark.slow


def outputs_of(name, folder, **parameters):
    notebook = nbformat.read(ROOT / "examples" / name, 4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]


def test_an_analysts_week(tmp_path):
    outputs = outputs_of("analysts_week.ipynb", tmp_path, CUSTOMERS=10, WEEKS=6)
    review, lists, takings = (output for output in outputs if "<iframe" in output.get("text/html", ""))
    assert "customer 0" in review["text/plain"].split("Silences")[0]
    assert "for each subject" in lists["text/html"] and "department 3" in takings["text/html"]
    assert len(pl.read_excel(tmp_path / "next-week.xlsx")) == 30 and (tmp_path / "takings.html").exists()


def test_the_paper_is_repeated_across_a_disconnection(tmp_path):
    settings = TINY | {"epochs": 1, "batch_size": 1024, "log_every": 1, "eval_limit": 100}
    for steps in (3, 6):
        outputs = outputs_of(
            "repeat_the_paper.ipynb", tmp_path, DATASET="demo", SETTINGS=settings | {"max_steps": steps}
        )
    log = map(json.loads, (tmp_path / "artifacts/runs/demo-paper/log.jsonl").read_text().splitlines())
    losses = [entry["step"] for entry in log if "loss" in entry]
    assert losses == [1, 2, 3, 4, 5, 6]
    assert "recency, untrained" in outputs[-2]["text/plain"] and "image/png" in outputs[-1]
