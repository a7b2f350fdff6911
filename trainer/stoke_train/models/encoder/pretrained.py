"""Pretrained BERT weights enter here, through one table of names."""

from typing import Any

import torch

from stoke_train.config.encoders import loading
from stoke_train.models.encoder.network import Encoder

# Each module of our `Layer`, and the modules of a `BertLayer` that are stacked to make it.
LAYER_NAMES = {
    "query": ["attention.self.query"],
    "key_value": ["attention.self.key", "attention.self.value"],
    "attention_output": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "intermediate": ["intermediate.dense"],
    "output": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
}


@torch.no_grad()
def load(encoder: Encoder, name: str) -> None:
    from transformers import BertModel

    with loading(name):
        loaded: Any = BertModel.from_pretrained(name, add_pooling_layer=False, output_loading_info=True)
        bert, report = loaded
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}.")
    source = bert.state_dict()
    embedding = encoder.embedding
    embedding.segment.weight.copy_(source["embeddings.token_type_embeddings.weight"][:2])
    if embedding.absolute:
        positions = source["embeddings.position_embeddings.weight"][: len(embedding.position.weight)]
        embedding.position.weight[: len(positions)] = positions
    for kind in ("weight", "bias"):
        embedding.get_parameter(f"norm.{kind}").copy_(source[f"embeddings.LayerNorm.{kind}"])
        for i, layer in enumerate(encoder.layers):
            for ours, theirs in LAYER_NAMES.items():
                parts = [source[f"encoder.layer.{i}.{part}.{kind}"] for part in theirs]
                layer.get_parameter(f"{ours}.{kind}").copy_(torch.cat(parts))
