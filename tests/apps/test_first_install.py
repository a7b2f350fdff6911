"""What a new user meets on a machine that is not ours."""

import subprocess
import sys

import pytest
from safetensors import SafetensorError

import stoke_train
from stoke_prep.shards import StokeError
from stoke_train import pretrained
from stoke_train.runs.model_folder import open_trained
from tests.support import TINY, flags


@pytest.mark.slow
def test_training_ends_without_a_report_of_leaks(shards, tmp_path):
    command = [sys.executable, "-m", "stoke_train.cli.train", "--shards", shards.folder, "--out", tmp_path / "run"]
    ended = subprocess.run([*command, *flags(TINY), "--max-steps=1"], capture_output=True, text=True, check=True)
    assert ended.stderr.splitlines()[-1].startswith("Next: ")


def test_an_encoder_that_cannot_be_had_may_be_private():
    with pytest.raises(StokeError, match="hf auth login"), pretrained.loading("owner/name"):
        raise OSError("owner/name is not a local folder")


@pytest.mark.parametrize("revision", ["v2", "refs/pr/1"])
def test_a_model_on_the_hub_can_be_named_with_its_revision(fast_run, tmp_path, monkeypatch, revision):
    stoke_train.export_model(fast_run, tmp_path / "abc123")
    asked = []

    def download(repository, file, revision):
        asked.append((repository, revision))
        return tmp_path / "abc123" / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert open_trained(f"owner/name@{revision}").folder == tmp_path / "abc123"
    assert asked == [("owner/name", revision), ("owner/name", "abc123"), ("owner/name", "abc123")]


def test_an_export_to_a_full_disk_does_not_advise_resuming(fast_run, tmp_path, monkeypatch):
    def full(*arguments):
        raise SafetensorError("No space left on device")

    monkeypatch.setattr("stoke_train.runs.tensors.save_file", full)
    with pytest.raises(StokeError, match=r"No space left on device\. Make room, and export again"):
        stoke_train.export_model(fast_run, tmp_path / "model")
