from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import BertConfig, BertModel

from stoke_common.options import flags_of
from stoke_common.time_axis import TimeAxis
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import TreeSettings
from stoke_train import model as model_py
from stoke_train import packed, packing, train
from stoke_train.config.families import BERT_BASE, MINI_LM, DecoderSettings, MiniSettings
from stoke_train.config.settings import Settings
from stoke_train.loading import best_model, blank_model, initial_model
from stoke_train.model import Decoder, Embedding, Encoder, Layer, Parts, SToKE
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.kernels import cross_entropy
from stoke_train.training.recipe import resolve
from stoke_train.variants.mini import MiniParts
from tests.plain.bert import StockModel, differences, rounding
from tests.support import TINY, TINY_FAST, new_model, read_log, write_facts

SHAPES = [
    *({"layers": n} for n in range(1, 6)),
    {"absolute_positions": True},
    {"full_attention": True},
    {"layers": 4, "echo_init": False, "label_smoothing": 0},
    *({"layers": n, "tied": True, "trunk_gate": True, "role_segments": True} for n in (1, 3)),
]

LAYOUTS = {
    "rounded": partial(packing.in_groups, grouping=packing.ROUNDED),
    "exact": partial(packing.in_groups, grouping=packing.EXACT),
    "rows": packing.in_rows,
}


def lay_out_by(layout, monkeypatch):
    monkeypatch.setattr(
        packed, "in_groups", lambda batch, tokens, layers, pruned, _: layout(batch, tokens, layers, pruned)
    )


def scrambled_model(shards, options):
    model = new_model(shards, TINY | options)
    for parameter in model.parameters():  # so that no identity or zero hides a mistake
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize("data", ["shards", "wide_shards"])
@pytest.mark.parametrize("options", SHAPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_packed_form_equals_the_plain_one(request, monkeypatch, layout, data, options):
    lay_out_by(layout, monkeypatch)
    shards = request.getfixturevalue(data)
    batch, found = next(shards.batches("train", 15)), {}
    for form, is_packed in ((packed.PackedEncoder, True), (Encoder, False)):
        model = scrambled_model(shards, options | {"packed": is_packed})
        assert type(model.encoder) is form
        losses = model(model.training_inputs(batch, None, None))
        losses.mean().backward()
        found[form] = [model.logits(batch), losses, *(parameter.grad for parameter in model.parameters())]
    torch.testing.assert_close(*found.values(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("data", ["shards", "wide_shards"])
@pytest.mark.parametrize("options", SHAPES, ids=str)
@pytest.mark.parametrize("layout", [None, *LAYOUTS.values()], ids=["plain", *LAYOUTS])
def test_each_form_equals_stock_bert(request, monkeypatch, layout, data, options):
    lay_out_by(layout, monkeypatch)
    shards = request.getfixturevalue(data)
    model = scrambled_model(shards, options | {"packed": layout is not None})
    assert max(differences(model, next(shards.batches("train", 15)), "auto").values()) < 1e-4


def test_every_preset_is_the_class_of_model_py_and_any_change_takes_minis_parts(shards, forecast_shards):
    paper = {"preset": "paper", "encoder": "random", "layers": 1, "hidden_size": 12, "intermediate_size": 4}
    for data in (shards, forecast_shards):
        model = new_model(data, paper)
        assert (type(model), type(model.parts)) == (SToKE, Parts)
    changes = flags_of(MiniSettings) | flags_of(DecoderSettings)
    for name, setting in changes.items():
        model = blank_model(resolve(paper | {name: 0.5 if setting.type is float else True}, shards.manifest), shards)
        assert (type(model), type(model.parts)) == (SToKE, MiniParts), name


def edited(function, change):
    return lambda *arguments: change(function(*arguments), *arguments)


def scaled_by_time(projected, layer, x, context, queries, keys):
    query, key, value = projected
    return query * (1 + queries.position[..., None, None]), key * (1 + keys.displacement[..., None, None]), value


def biased_by_time(layer, query, key, value, mask, queries, keys, attend=Layer.attend):
    apart = (queries.displacement[:, :, None] - keys.displacement[:, None, :]).abs()
    return attend(layer, query, key, value, mask + 3 * apart[:, None], queries, keys)


EDITS = {
    "Eq. 1": (Embedding, "of_time", edited(Embedding.of_time, lambda summed, *_: summed.sin() * 3)),
    "Eq. 2": (model_py, "sees", lambda query, key: query.branch == key.branch),
    "project": (Layer, "project", edited(Layer.project, scaled_by_time)),
    "attend": (Layer, "attend", biased_by_time),
    "finish": (Layer, "finish", edited(Layer.finish, lambda finished, layer, x, attended: finished + x)),
    "Eq. 4": (Decoder, "forward", edited(Decoder.forward, lambda logits, *_: 2 * logits)),
    "Eq. 5": (Decoder, "loss", edited(Decoder.loss, lambda loss, *_: loss**2)),
    "the step": (SToKE, "forward", edited(SToKE.forward, lambda loss, *_: loss + 1)),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("preset", [{"preset": "mini"}, {"preset": "paper", "encoder": "random", "attention_heads": 2}])
def test_an_edit_of_an_equation_counts_alike_in_every_form(shards, monkeypatch, edit, preset):
    batch = next(shards.batches("train", 15))

    def losses(layout):
        lay_out_by(layout, monkeypatch)
        model = scrambled_model(shards, preset | {"layers": 4, "packed": layout is not None})
        return model(model.training_inputs(batch, None, None))

    layouts = [packing.in_groups, packing.in_rows]
    before = losses(None)
    monkeypatch.setattr(*EDITS[edit])
    plain = losses(None)
    assert (plain - before).abs().max() > 2e-3
    for layout in layouts:
        torch.testing.assert_close(losses(layout), plain, rtol=0, atol=1e-4)


def test_the_attention_that_is_shown_is_stock_berts(shards):
    model, tree = scrambled_model(shards, {"layers": 3}), shards.take("train", [3])
    stock = StockModel(model).eval()
    stock.bert.set_attn_implementation("eager")
    expected = []
    for layer in stock.bert.encoder.layer:
        layer.attention.self.register_forward_hook(lambda _, __, output: expected.append(output[1][0].mean(0)))
    stock(*stock.inputs(tree))
    torch.testing.assert_close(model.attention(tree), expected, rtol=0, atol=1e-5)


def test_the_plain_form_trains_with_the_same_losses(shards, tmp_path):
    options = TINY | {"dropout": 0, "max_steps": 5, "precision": "float32"}
    runs = [train(shards.folder, tmp_path / str(form), packed=form, log_every=1, **options) for form in (True, False)]
    of_packed, of_plain = ([line["loss"] for line in read_log(run) if "loss" in line] for run in runs)
    assert of_plain == pytest.approx(of_packed, abs=1e-4) and len(of_plain) == 5
    assert type(best_model(Run(runs[1])).encoder) is Encoder


@pytest.mark.slow
def test_the_fast_path_equals_stock_bert_with_the_pretrained_weights(shards):
    settings = resolve({}, shards.manifest)
    model = initial_model(settings, shards)
    ours, published = StockModel(model).bert.state_dict(), BertModel.from_pretrained(BERT_BASE).state_dict()
    for name in ours.keys() - {"embeddings.word_embeddings.weight", "embeddings.position_embeddings.weight"}:
        assert torch.equal(ours[name], published[name]), name
    del ours, published
    assert max(differences(model, next(shards.batches("train", 3)), "auto").values()) < 1e-4


def test_the_last_three_layers_compute_only_what_the_head_reads(shards):
    model, batch = new_model(shards, TINY), next(shards.batches("train", 20))
    near = ((batch.branch_id == 0) | (batch.displacement == 0)).sum()
    computed = [len(stage.computed_tokens.unique()) for stage in model.encoder.inputs(batch).stages]
    assert computed == [len(batch.tokens), near, 3 * 20, 20]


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
        ours = sum(p.numel() for p in blank_model(Settings.from_values({}), shards).parameters() if p.ndim > 1)
    paper = 148 * d * d + d * (2 * e + steps + longest + 10)
    assert round(paper / 1e6, 1) == 98.6
    # The formula leaves out the relation table, has a displacement row per day where a window needs m + 1, and gives
    # the four special tokens a column in the decoder.
    assert ours == paper + d * (2 * r - (steps - m - 1) - 4)


def test_the_paper_preset_is_the_papers(shards):
    for dataset, epochs in (("icews14", 50), ("icews05-15", 30)):
        s = SimpleNamespace(**resolve({}, replace(shards.manifest, dataset=dataset)).values())
        assert (s.epochs, s.batch_size, s.learning_rate, s.dropout, s.layers, s.head) == (
            epochs,
            128,
            2e-5,
            0.1,
            12,
            "decoder",
        )
        assert (s.schedule, s.warmup, s.weight_decay, s.clip_norm, s.label_smoothing) == ("constant", 0, 0, 0, 0)


def test_mini_takes_the_first_layers_of_a_pretrained_encoder(shards):
    model = new_model(shards, {"preset": "mini", "encoder": MINI_LM})
    published = BertModel.from_pretrained(MINI_LM).encoder.layer
    assert (model.settings.family, len(model.encoder.layers)) == ("decoder", 3)
    for ours, theirs in zip(model.encoder.layers, published, strict=False):
        assert torch.equal(ours.intermediate.weight, theirs.intermediate.dense.weight)
        assert torch.equal(ours.key_value.weight, torch.cat([theirs.attention.self.key.weight, torch.eye(384)]))
        torch.testing.assert_close(ours.query.weight, 0.3 * theirs.attention.self.query.weight)


@pytest.mark.parametrize(("encoder", "start"), [("random", "echo_init"), (MINI_LM, "pass_through")])
def test_mini_starts_by_favouring_the_trees_objects(shards, encoder, start):
    model, batch = new_model(shards, {"preset": "mini", "encoder": encoder}), next(shards.batches("valid", 64))
    row, _, target, displacement = batch.branches(len(shards.entities))

    def lift_of_the_days_objects(model):
        logits = model.logits(batch)
        return (logits - logits.mean(0))[row, target][displacement == 0].mean()

    plain = new_model(shards, {"preset": "mini", "encoder": encoder, start: False})
    assert lift_of_the_days_objects(model) > 0.05 > abs(lift_of_the_days_objects(plain))
    rates = {name: model.rate_and_decay(name, 0)[0] for name, _ in model.named_parameters()}
    assert rates["encoder.embedding.token.weight"] == 5 * rates["encoder.layers.0.output.weight"]


def test_names_start_the_tables_of_like_names_alike(tmp_path):
    names = ["Police (France)", "Police (Spain)", "Banana", "Cabinet_meeting", "?"]
    facts = [(name, "meets", names[i - 1], i) for i, name in enumerate(names)]
    shards = build(input=write_facts(tmp_path / "facts.tsv", facts), out=tmp_path / "shards", split="100/0/0")

    def likeness(**options):
        table = new_model(shards, {"preset": "mini", **options}).vectors()[0]
        return torch.cosine_similarity(*table[[shards.entities.index(name) for name in names[:2]]], dim=0)

    assert likeness(names=True) > likeness() + 0.15
    assert likeness(names=True, encoder=MINI_LM) > likeness(encoder=MINI_LM) + 0.15


def test_bfloat16_gradients_on_a_cpu_are_as_close_as_stock_berts(shards):
    errors = rounding(new_model(shards, TINY), next(shards.batches("train", 32)), "bfloat16")
    assert 0 < errors["ours"] < 2 * errors["stock"]


def test_heads_side_by_side_get_the_gradients_that_they_get_in_turn(wide_shards):
    def step(cores):
        model = new_model(wide_shards, TINY_FAST | {"members": 3})
        model.hardware = Hardware(torch.device("cpu"), cores=cores)
        inputs = model.training_inputs(next(wide_shards.batches("train", 40)), None, np.random.default_rng(0))
        losses = model.train()(inputs)
        (losses * torch.arange(40)).sum().backward()
        return [losses, *(parameter.grad for parameter in model.parameters())]

    torch.testing.assert_close(step(2), step(1), rtol=0, atol=0)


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


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("fault", ["truncated", "empty", "pointer"])
def test_damaged_encoder_weights_get_a_message(shards, tmp_path, name, fault):
    bert = BertModel(BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=2))
    bert.config.save_pretrained(tmp_path)
    (save_file if name.endswith("safetensors") else torch.save)(bert.state_dict(), tmp_path / name)
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 440449768\n"
    content = {"truncated": (tmp_path / name).read_bytes()[:9000], "empty": b"", "pointer": pointer}
    (tmp_path / name).write_bytes(content[fault])
    with pytest.raises(StokeError, match=r"(?s)Cannot load the encoder.*Git LFS"):
        new_model(shards, {"encoder": str(tmp_path)})


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_quick_loss_and_its_gradient_are_torchs(smoothing):
    torch.manual_seed(0)
    logits = (torch.randn(6, 50) * torch.tensor([0.1, 1, 3, 10, 100, 1000])[:, None]).requires_grad_()
    answer, weights = torch.randint(50, (6,)), torch.rand(6)
    ours = cross_entropy(logits, answer, smoothing)
    stock = torch.nn.functional.cross_entropy(logits, answer, reduction="none", label_smoothing=smoothing)
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits, weights) for loss in (ours, stock)))
