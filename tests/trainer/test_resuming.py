import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from stoke_train import train
from stoke_train.runtime.stopping import Stopped
from stoke_train.training.loop import Loop
from tests.support import ROOT, TINY, TINY_FAST, TINY_FORECAST, evaluated, flags, read_log, wait_for_step

BIN = Path(sys.executable).parent
CPU = {"device": "cpu", "precision": "float32"}
NO_DROPOUT = {"dropout": 0, "head_dropout": 0}
EACH_MODEL = pytest.mark.parametrize(
    ("data", "options"),
    [("wide_shards", TINY), ("wide_shards", TINY_FAST), ("forecast_shards", TINY_FORECAST)],
    ids=["small", "fast", "forecast"],
)


def assert_same_end(a, b):
    for name in ("checkpoint.safetensors", "model.safetensors"):
        torch.testing.assert_close(load_file(a / name), load_file(b / name), rtol=0, atol=0)
    assert (a / "metrics.json").read_text() == (b / "metrics.json").read_text()


def gradients(run):
    """After one step, Adam's first moment is a tenth of the gradient."""
    found = {k: 10 * v for k, v in load_file(run / "checkpoint.safetensors").items() if k.startswith("exp_avg/")}
    assert max(value.abs().max() for value in found.values()) > 1e-2
    return found


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        BIN / "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "--no-python",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(
        [*launcher, BIN / "stoke-train", *arguments], stdout=subprocess.PIPE, text=True, env=environment
    )


@EACH_MODEL
@pytest.mark.slow
def test_after_kill_9_a_resumed_run_ends_bit_for_bit(request, data, tmp_path, options):
    shards = request.getfixturevalue(data)
    options = options | CPU | {"batch_size": 24, "log_every": 1}
    command = [BIN / "stoke-train", "--shards", shards.folder, "--out", tmp_path / "a", "--checkpoint-minutes=0"]
    with subprocess.Popen([*command, *flags(options)]) as process:
        wait_for_step(process, tmp_path / "a", 5)
        process.kill()
    assert not (tmp_path / "a/metrics.json").exists()
    resumed = train(shards.folder, tmp_path / "a", resume=True, **options)
    unbroken = train(shards.folder, tmp_path / "b", **options)
    assert_same_end(resumed, unbroken)
    assert [line.get("loss") for line in read_log(resumed)] == [line.get("loss") for line in read_log(unbroken)]


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 5), (signal.SIGTERM, 13)])
@pytest.mark.slow
def test_a_signal_saves_a_checkpoint_mid_epoch_or_in_validation(shards, tmp_path, monkeypatch, number, step):
    take_step = Loop._step

    def signalled(loop, parts):
        take_step(loop, parts)
        if loop.progress.step == step:
            assert loop.steps_per_epoch == 13
            signal.raise_signal(number)

    with monkeypatch.context() as patch, pytest.raises(Stopped, match=number.name):
        patch.setattr(Loop, "_step", signalled)
        train(shards.folder, tmp_path / "a", **TINY, **CPU)
    assert load_file(tmp_path / "a/checkpoint.safetensors")["step/decoder.first.bias"] == step
    resumed = train(shards.folder, tmp_path / "a", resume=True, device="cpu")
    assert_same_end(resumed, train(shards.folder, tmp_path / "b", **TINY, **CPU))


@EACH_MODEL
@pytest.mark.slow
def test_accumulation_and_two_processes_give_one_processs_gradients(request, data, tmp_path, options):
    shards = request.getfixturevalue(data)
    options = options | CPU | NO_DROPOUT | {"batch_size": 33, "max_steps": 1, "eval_batch_size": 7, "eval_limit": 43}
    with torchrun("--shards", shards.folder, "--out", tmp_path / "two", "--accumulate=2", *flags(options)) as job:
        one = gradients(train(shards.folder, tmp_path / "one", **options))
        parts = gradients(train(shards.folder, tmp_path / "parts", accumulate=4, **options))
        assert job.communicate(timeout=120)[0].count("Hits@10") == 1
    assert job.returncode == 0
    torch.testing.assert_close(parts, one, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(gradients(tmp_path / "two"), one, rtol=1e-3, atol=1e-6)
    shared = json.loads((tmp_path / "two/metrics.json").read_text())["test"]
    alone = evaluated(tmp_path / "two", eval_limit=43)
    assert shared.pop("baselines") == alone.pop("baselines")
    assert shared == pytest.approx(alone)


@pytest.mark.slow
def test_two_processes_train_a_users_model(wide_shards, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = {"model": "examples.own_model:DistMult", "device": "cpu", "batch_size": 33, "max_steps": 1}
    with torchrun("--shards", wide_shards.folder, "--out", tmp_path / "two", *flags(options)) as job:
        one = gradients(train(wide_shards.folder, tmp_path / "one", **options))
        assert job.communicate(timeout=120)[0].count("Hits@10") == 1
    torch.testing.assert_close(gradients(tmp_path / "two"), one, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_two_processes_train_one_seed_after_another(shards, tmp_path):
    options = TINY | CPU | {"dropout": 0, "max_steps": 1, "eval_limit": 9}
    with torchrun("--shards", shards.folder, "--out", tmp_path / "two", "--seeds=0,1,2", *flags(options)) as job:
        last = gradients(train(shards.folder, tmp_path / "one", seed=2, **options))
        assert job.communicate(timeout=120)[0].count("Hits@10") == 3
    assert job.returncode == 0
    torch.testing.assert_close(gradients(tmp_path / "two/seed-2"), last, rtol=1e-3, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
@pytest.mark.slow
def test_the_death_of_one_worker_ends_the_job_resumably(shards, tmp_path):
    # Each epoch ends with a batch of one row, which leaves the second process without any.
    options = (
        TINY | CPU | {"batch_size": shards.manifest.rows("train") - 1, "epochs": 1000, "log_every": 1, "layers": 1}
    )
    arguments = ["--shards", shards.folder, "--out", tmp_path, "--resume", *flags(options)]
    with torchrun(*arguments) as job:
        wait_for_step(job, tmp_path, 3)
        workers = [pid for path in Path(f"/proc/{job.pid}/task").glob("*/children") for pid in path.read_text().split()]
        os.kill(int(workers[-1]), signal.SIGKILL)
        assert job.wait(timeout=60) != 0
    last = read_log(tmp_path)[-1]["step"] + 2
    with torchrun(*arguments, f"--max-steps={last}") as job:
        assert job.wait(timeout=120) == 0
    assert [line["step"] for line in read_log(tmp_path) if line["split"] == "train"] == list(range(1, last + 1))
