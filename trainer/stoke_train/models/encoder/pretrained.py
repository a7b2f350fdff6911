"""Pretrained BERT weights enter here, through one table of names."""

from typing import Any

import torch
import torch.nn.functional as F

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


@torch.no_grad()
def read_names(encoder: str, names: list[str]) -> torch.Tensor:
    """[names, D]: the mean word vector of each, less that of all, at length 1."""
    from transformers import AutoTokenizer, BertModel

    with loading(encoder):
        tokenizer: Any = AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no vocabulary, which --names needs.")
        words = BertModel.from_pretrained(encoder, add_pooling_layer=False).get_parameter(
            "embeddings.word_embeddings.weight"
        )
    ids = tokenizer([name.replace("_", " ") for name in names], add_special_tokens=False)["input_ids"]
    starts = torch.tensor([0, *map(len, ids)]).cumsum(0)[:-1]
    means = F.embedding_bag(torch.tensor([i for row in ids for i in row], dtype=torch.long), words.float(), starts)
    return F.normalize(means - means.mean(0))
