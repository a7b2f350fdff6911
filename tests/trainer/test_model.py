from dataclasses import replace

import pytest
import torch
from transformers import BertConfig, BertModel

from benchmarks.stock import StockModel, differences
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.shards.time_axis import TimeAxis
from stoke_train import scoring
from stoke_train.hardware import Hardware
from stoke_train.model import packing
from stoke_train.model.stoke import Model
from stoke_train.recipe import resolve
from stoke_train.scoring import Scorer
from stoke_train.settings import BERT_BASE, Settings
from stoke_train.training import initial_model
from tests.support import TINY


@pytest.mark.parametrize("data", ["shards", "wide_shards"])
@pytest.mark.parametrize(
    "options", [*({"layers": n} for n in range(1, 6)), {"absolute_positions": True}, {"full_attention": True}], ids=str
)
@pytest.mark.parametrize("layout", [packing.in_groups, packing.in_rows], ids=["groups", "rows"])
def test_the_fast_path_equals_stock_bert(request, monkeypatch, layout, data, options):
    monkeypatch.setattr(scoring, "in_groups", layout)
    shards = request.getfixturevalue(data)
    settings = resolve(TINY | options, shards.manifest)
    model = initial_model(settings, shards)
    for parameter in model.parameters():  # so that no identity or zero hides a mistake
        parameter.data += 0.1 * torch.randn_like(parameter)
    assert max(differences(model, settings, shards, next(shards.batches("train", 15)), "auto").values()) < 1e-4


def test_the_fast_path_equals_stock_bert_with_the_pretrained_weights(shards):
    settings = resolve({}, shards.manifest)
    model = initial_model(settings, shards)
    ours, published = StockModel(model, settings).bert.state_dict(), BertModel.from_pretrained(BERT_BASE).state_dict()
    for name in ours.keys() - {"embeddings.word_embeddings.weight", "embeddings.position_embeddings.weight"}:
        assert torch.equal(ours[name], published[name]), name
    del ours, published
    assert max(differences(model, settings, shards, next(shards.batches("train", 3)), "auto").values()) < 1e-4


def test_the_last_three_layers_compute_only_what_the_head_reads(shards):
    settings = resolve(TINY, shards.manifest)
    batch = next(shards.batches("train", 20))
    scorer = Scorer(Model(settings, shards), settings, shards.manifest, [], Hardware.choose("cpu"))
    near = ((batch.branch_id == 0) | (batch.displacement == 0)).sum()
    assert [len(stage.unpad) for stage in scorer.pack(batch).stages] == [len(batch.tokens), near, 3 * 20, 20]


def test_parameter_count_agrees_with_appendix_b(shards, monkeypatch):
    d, e, r, steps, longest, m = 768, 7128, 230, 365, 107, 10
    icews14 = {
        "num_entities": e,
        "num_relations": r,
        "tree": TreeSettings("rff", m, 2),
        "time": TimeAxis(0, "day", steps),
    }
    monkeypatch.setattr(shards, "manifest", replace(shards.manifest, **icews14))
    with torch.device("meta"):
        ours = sum(p.numel() for p in Model(Settings(), shards).parameters() if p.ndim > 1)
    paper = 148 * d * d + d * (2 * e + steps + longest + 10)
    assert round(paper / 1e6, 1) == 98.6
    # The formula leaves out the relation table, has a displacement row per day where a window needs m + 1, and gives
    # the four special tokens a column in the decoder.
    assert ours == paper + d * (2 * r - (steps - m - 1) - 4)


def test_the_paper_preset_is_the_papers(shards):
    for dataset, epochs in (("icews14", 50), ("icews05-15", 30)):
        s = resolve({}, replace(shards.manifest, dataset=dataset))
        assert (s.epochs, s.batch_size, s.learning_rate, s.dropout, s.layers, s.head) == (
            epochs,
            128,
            2e-5,
            0.1,
            12,
            "decoder",
        )
        assert (s.schedule, s.warmup, s.weight_decay, s.clip_norm, s.label_smoothing) == ("constant", 0, 0, 0, 0)


def test_an_encoder_from_a_folder(shards, tmp_path):
    bert = BertModel(
        BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=4)
    )
    bert.save_pretrained(tmp_path)
    model = initial_model(resolve({"encoder": str(tmp_path), "head": "copy"}, shards.manifest), shards)
    assert torch.equal(model.encoder.layers[-1].output.weight, bert.encoder.layer[1].output.dense.weight)
    with pytest.raises(StokeError, match="--hidden-size is 16"):
        resolve({"encoder": str(tmp_path), "hidden_size": 16}, shards.manifest)
    (tmp_path / "config.json").unlink()
    with pytest.raises(StokeError, match="Cannot load the encoder"):
        resolve({"encoder": str(tmp_path)}, shards.manifest)


@pytest.mark.parametrize("head", ["decoder", "copy"])
def test_under_bfloat16_the_last_projection_is_float32(shards, head):
    settings = resolve(TINY | {"head": head}, shards.manifest)
    hardware = Hardware.choose("auto", "bfloat16")
    scorer = Scorer(Model(settings, shards), settings, shards.manifest, [shards.facts("train")], hardware)
    batch = next(shards.batches("train", 8))
    logits = scorer.logits(batch)
    assert (logits != logits.bfloat16()).float().mean() > 0.95
    with hardware.autocast():
        scorer.model.train()(hardware.move(scorer.training_inputs(batch, 0))).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in scorer.model.parameters())
