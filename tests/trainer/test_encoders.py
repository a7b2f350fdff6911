"""Each kind of pretrained encoder, against transformers' own model of that kind."""

import pytest
import torch
from transformers import AutoConfig, AutoModel

from stoke_prep.shards import StokeError, structural_mask
from stoke_train import pretrained
from stoke_train.training.recipe import resolve
from tests.support import new_model

BY_NAME = {
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "distilbert": "distilbert/distilbert-base-uncased",
}
SHAPE = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}


def saved(folder, kind, **changes):
    """With no weight left at 0 or 1, so that each one that we miss shows."""
    stock = AutoModel.from_config(AutoConfig.for_model(kind, hidden_dim=12, **SHAPE | changes))
    for weight in stock.parameters():
        weight.data.normal_(std=0.5)
    stock.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def assert_equals_stock(shards, encoder, **options):
    """With absolute positions, the stock model adds its own to our tokens' vectors, as it does to words'."""
    model, batch = (
        new_model(shards, {"encoder": encoder, "absolute_positions": True} | options).eval(),
        next(shards.batches("test", 3)),
    )
    trees = batch.padded()
    mask = torch.where(torch.tensor(structural_mask(trees)), 0, torch.finfo(torch.float32).min)[:, None]
    tokens = model.encoder.embedding.token(torch.tensor(trees.tokens))
    states = AutoModel.from_pretrained(encoder).eval()(inputs_embeds=tokens, attention_mask=mask).last_hidden_state
    ours = model.encode(model.encoder.inputs(batch))
    torch.testing.assert_close(ours, states[range(3), batch.mask_position.tolist()], rtol=0, atol=2e-4)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("kind", ["bert", *BY_NAME])
def test_each_kind_equals_its_stock_model(shards, tmp_path, kind, packed):
    assert_equals_stock(shards, saved(tmp_path, kind), packed=packed)


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_NAME.values())
def test_the_published_weights_download_by_name_and_give_the_stock_models_states(shards, name):
    assert pretrained.shape(name)["intermediate_size"] == 3072
    assert_equals_stock(shards, name)


@pytest.mark.parametrize(
    ("kind", "changes", "reason"),
    [
        ("mpnet", {}, "of the kind 'mpnet'"),
        ("bert", {"hidden_act": "relu"}, "activation is relu"),
        ("roberta", {"is_decoder": True}, "is a decoder"),
    ],
)
def test_others_are_refused_for_the_real_reason(shards, tmp_path, kind, changes, reason):
    with pytest.raises(StokeError, match=reason) as caught:
        resolve({"encoder": saved(tmp_path, kind, **changes)}, shards.manifest)
    assert "network" not in str(caught.value)
