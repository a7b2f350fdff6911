"""What a CPU can check of other devices: the choice of card and precision, float16, and where tensors live."""

import os

import pytest
import torch
from torch import Tensor
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stoke_prep.shards import StokeError
from stoke_train import train
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.runtime.cards import install_line
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training.step import Stepper, check_loss_scaling
from tests.support import TINY, TINY_FAMILIES, new_model


@pytest.fixture
def cards(monkeypatch):
    def install(*capabilities, built=("sm_75", "sm_80", "sm_90a", "compute_90")):
        answers = {"is_available": True, "device_count": len(capabilities), "get_arch_list": built}
        for name, answer in (answers | {"set_device": None, "get_device_name": "card"}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)

    return install


@pytest.mark.parametrize(
    ("capability", "precision"), [((7, 5), "float16"), ((8, 6), "bfloat16"), ((12, 0), "bfloat16")]
)
def test_each_card_gets_its_precision(cards, capability, precision):
    cards(capability)
    assert (str(Hardware.choose()), str(Hardware.choose("cuda", "float32"))) == (f"card, {precision}", "card, float32")


@pytest.mark.parametrize(("capability", "precision"), [((7, 0), "float16"), ((6, 1), "float32")])
def test_old_cards_need_a_build_with_their_kernels(cards, caplog, capability, precision):
    cards(capability)
    assert Hardware.choose().on_host and "no kernels for the card" in caplog.text
    with pytest.raises(StokeError, match=r"(?s)no kernels.*pip install torch==[\d.]+\+cu126 "):
        Hardware.choose("cuda")
    cards(capability, built=("sm_60", "sm_70"))
    assert str(Hardware.choose()) == f"card, {precision}"


def test_a_named_device_is_taken_or_warned_of(cards, caplog, monkeypatch):
    cards((8, 0), (7, 5))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (Hardware.choose("cuda:1").device.index, Hardware.choose("cuda:1").precision) == (1, torch.float16)
    assert str(Hardware.choose("mps")) == "MPS, float32" and not caplog.records
    assert Hardware.choose("cuda:2").device.index == 0 and "no device 'cuda:2'" in caplog.text


@pytest.mark.parametrize("rank", [0, 2])
def test_more_processes_than_cards_are_refused_by_each(cards, monkeypatch, rank):
    cards((8, 0), (8, 0))
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(StokeError, match=r"3 processes .* sees 2 GPUs.*--nproc-per-node 2"):
        Hardware.choose()
    assert Hardware.choose("cpu").on_host


@pytest.mark.parametrize(
    ("listed", "cuda", "said"),
    [
        ("Tesla V100, 7.0", None, ["(Tesla V100), but torch", "a build for CPUs alone", "+cu126 --index-url"]),
        ("RTX 5090, 12.0", None, ["a build for CPUs alone", "+cu130 --index-url"]),
        ("Tesla T4, 7.5", "13.0", ["built for CUDA 13.0, does not see it", "+cu126 --index-url"]),
        ("No devices were found", None, []),
    ],
)
def test_a_card_that_torch_does_not_see_gets_the_line_that_mends_it(
    shards, tmp_path, monkeypatch, caplog, listed, cuda, said
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    train(shards.folder, tmp_path / "run", max_steps=1, **TINY)
    with pytest.raises(StokeError) as refusal:
        Hardware.choose("cuda")
    for text in (caplog.text, str(refusal.value)):
        assert all(words in text for words in said) and ("NVIDIA card" in text) == bool(said)


def test_float16_on_mps_needs_a_recent_torch(shards, monkeypatch):
    model = new_model(shards, TINY)
    for version, precision in (("2.13.0", torch.float16), ("2.12.1", torch.float32)):
        monkeypatch.setattr(torch, "__version__", TorchVersion(version))
        model.hardware = Hardware(torch.device("mps"), precision)
        check_loss_scaling(model)
    model.hardware = Hardware(torch.device("mps"), torch.float16)
    with pytest.raises(StokeError, match=r"unsafe with torch 2\.12\.1"):
        check_loss_scaling(model)


def test_float16_steps_follow_those_in_float32(shards):
    losses = {}
    for precision in ("float32", "float16"):
        stepper = Stepper(new_model(shards, TINY | {"dropout": 0}, "cpu", precision), 20, 1, ProcessGroup())
        parts = stepper.prepare(next(shards.batches("train", 8)), 0)
        losses[precision] = torch.stack([stepper(parts, step) for step in range(20)])
    assert losses["float16"][-1] < 0.95 * losses["float16"][0] and not torch.equal(*losses.values())
    torch.testing.assert_close(*losses.values(), rtol=0.05, atol=0)


class OneDevice(TorchDispatchMode):
    """Fails on an operation that mixes devices. What the host reads from `meta`, which holds nothing, is zeros."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {leaf.device.type for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor) and leaf.ndim}
        assert len(devices) <= 1, f"{operation} mixes {devices}"
        if operation is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return False
        if devices == {"meta"} and kwargs.get("device") == torch.device("cpu"):
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        return operation(*args, **kwargs)


def test_that_check_can_fail():
    with pytest.raises(AssertionError, match="mixes"), OneDevice():
        torch.ones(3, device="meta").index_select(0, torch.tensor([1]))


@pytest.mark.parametrize("family", TINY_FAMILIES)
def test_a_step_and_a_ranking_stay_on_the_device(request, family):
    shards = request.getfixturevalue("forecast_shards" if family == "forecast" else "wide_shards")
    model = new_model(shards, TINY_FAMILIES[family]).place(Hardware(torch.device("meta")), shards.visible_fact_chunks())
    stepper, batch = Stepper(model, 2, 1, ProcessGroup()), next(shards.batches("test", 8))
    parts = stepper.prepare(next(shards.batches("train", 8)), 0).parts
    with OneDevice():
        assert stepper._backward(parts).is_meta  # the fused optimizer has no kernel for meta
        logits = model.scores(batch, None, 1.0).logits
        ranks = RankingProtocol.of_all(shards).ranks_of_rows(logits, batch)
    assert logits.is_meta and len(ranks) == 8 and all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.parametrize(("installed", "advised"), [("2.13.0+cpu", "2.13.0"), ("2.16.0+cu132", "2.14.0")])
def test_the_advised_build_of_torch_exists(monkeypatch, installed, advised):
    monkeypatch.setattr(torch, "__version__", installed)
    assert f"torch=={advised}+cu126 " in install_line(7)
