"""A run that is short of memory goes on in a way that needs less. A CPU stands in for the card."""

import logging
from types import SimpleNamespace
from weakref import WeakSet

import pytest
import torch
from safetensors.torch import load_file

from stoke_prep.shards import StokeError
from stoke_train import train
from stoke_train.model import SToKE
from stoke_train.runtime.process_group import ProcessGroup
from stoke_train.training import step
from tests.support import TINY, new_model, results

PLAIN = TINY | {"dropout": 0.0, "max_steps": 4, "precision": "float32"}


def no_room():
    raise torch.OutOfMemoryError("CUDA out of memory.")


def assert_same_weights(*runs, atol=0):
    """The gradient of a key's bias is rounding alone, which Adam blows up, so that one is left out."""
    ends = [load_file(run / "checkpoint.safetensors") for run in runs]
    kept = ({name: tensor for name, tensor in end.items() if "key_value.bias" not in name} for end in ends)
    torch.testing.assert_close(*kept, rtol=0, atol=atol)


def test_a_batch_is_computed_in_parts_with_the_same_update(shards, tmp_path, monkeypatch, caplog):
    asked = train(shards.folder, tmp_path / "asked", accumulate=4, **PLAIN)
    encode = SToKE.encode

    def on_a_small_card(model, packed):
        state = encode(model, packed)
        if state.requires_grad and len(state) > 16:  # by then the decoder has its gradients, which must not count
            state.register_hook(lambda _: no_room())
        return state

    monkeypatch.setattr(SToKE, "encode", on_a_small_card)
    with caplog.at_level(logging.INFO, "stoke"):
        assert_same_weights(asked, train(shards.folder, tmp_path / "forced", **PLAIN))
    assert caplog.text.count("Out of memory") == 2 and "--accumulate 4" in caplog.text


@pytest.mark.parametrize("short_in", ["a step", "a ranking"])
def test_cuda_graphs_go_first(shards, tmp_path, monkeypatch, caplog, short_in):
    plain, graphs, score = train(shards.folder, tmp_path / "plain", **PLAIN), WeakSet(), SToKE.score

    class Replayer:
        def __init__(self, device):
            self.calls = 0
            graphs.add(self)

        def __call__(self, work, parts):
            self.calls += 1
            return no_room() if (short_in, self.calls) == ("a step", 3) else work(parts)

    monkeypatch.setattr(step, "Replayer", Replayer)
    monkeypatch.setattr(step, "can_replay", lambda *_: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(
        SToKE, "score", lambda model, batch, out: no_room() if graphs and len(batch) > 16 else score(model, batch, out)
    )
    with caplog.at_level(logging.INFO, "stoke"):
        assert_same_weights(plain, train(shards.folder, tmp_path / "forced", **PLAIN), atol=1e-6)
    assert caplog.text.count("Out of memory") == 1 and "without CUDA graphs" in caplog.text


def test_ranking_goes_on_in_smaller_batches(shards, tmp_path, monkeypatch):
    asked, score = train(shards.folder, tmp_path / "asked", eval_batch_size=16, **PLAIN), SToKE.score
    monkeypatch.setattr(
        SToKE, "score", lambda model, batch, out: no_room() if len(batch) > 16 else score(model, batch, out)
    )
    assert results(train(shards.folder, tmp_path / "forced", **PLAIN)) == results(asked)


@pytest.mark.parametrize(
    "is_short",
    [lambda model: True, lambda model: model.training and torch.is_grad_enabled()],
    ids=["at once", "in a step"],
)
def test_a_model_that_does_not_fit_at_all_says_so(shards, tmp_path, monkeypatch, is_short):
    forward = SToKE.forward
    monkeypatch.setattr(
        SToKE, "forward", lambda model, *inputs: torch.empty(1 << 58) if is_short(model) else forward(model, *inputs)
    )
    with pytest.raises(StokeError, match=r"Out of memory\. The model (itself )?does not fit"):
        train(shards.folder, tmp_path, **TINY | {"batch_size": 2})


def test_half_an_update_is_not_taken_again(shards, monkeypatch):
    stepper, calls = step.Stepper(new_model(shards, TINY), 9, 1, ProcessGroup()), []
    monkeypatch.setattr(stepper.optimizer, "step", lambda: calls.append(1) or no_room())
    with pytest.raises(StokeError, match="Out of memory"):
        stepper(stepper.prepare(next(shards.batches("train", 8)), 0), 0)
    assert calls == [1]


def test_several_processes_are_told_the_flag(shards, monkeypatch):
    monkeypatch.setattr(step, "DistributedDataParallel", lambda _, **__: SimpleNamespace(train=no_room))
    stepper = step.Stepper(new_model(shards, TINY), 9, 1, ProcessGroup(size=2))
    with pytest.raises(StokeError, match=r"Out of memory\. --accumulate 2"):
        stepper(stepper.prepare(next(shards.batches("train", 8)), 0), 0)
