"""Pretrained weights enter here, through a table of names for each kind of encoder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError

from stoke_common.console import is_out_of_memory
from stoke_prep.shards import StokeError
from stoke_train.config.families import RANDOM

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
_OF_DISTILBERT = {
    "query": ["attention.q_lin"],
    "key_value": ["attention.k_lin", "attention.v_lin"],
    "attention_output": ["attention.out_lin"],
    "attention_norm": ["sa_layer_norm"],
    "intermediate": ["ffn.lin1"],
    "output": ["ffn.lin2"],
    "output_norm": ["output_layer_norm"],
}
# By transformers' `model_type`. All of them compute the function of a BERT layer.
_KINDS = {"bert": "BERT", "roberta": "RoBERTa", "xlm-roberta": "XLM-R", "distilbert": "DistilBERT"}


@contextmanager
def loading(name: str) -> Iterator[None]:
    # transformers is imported only here, on use: it takes seconds, and an opened run has no need of it.
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the pretraining heads that we leave behind
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, RuntimeError, EOFError, SafetensorError, UnpicklingError) as error:
        if is_out_of_memory(error):
            raise
        raise StokeError(
            f"Cannot load the encoder {name!r}: {(str(error) or repr(error)).splitlines()[0]}\n"
            "Check the name and the network, or that the folder's weights are whole and are not a Git LFS pointer "
            "(`git lfs pull` fetches them). For a private or gated model, run `hf auth login`. "
            f"Or use --encoder {RANDOM}."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def shape(name: str) -> dict[str, Any]:
    """Return the settings that a pretrained encoder fixes. Refuses one whose layers are not BERT's."""
    from transformers import AutoConfig, PreTrainedConfig

    with loading(name):
        described = PreTrainedConfig.get_config_dict(name)[0]
        if not described:
            raise ValueError("it has no config.json.")
    if unlike := _unlike_bert(described):
        raise StokeError(
            f"The encoder {name!r} cannot be used: {unlike}. Choose one of the kinds {', '.join(_KINDS.values())}."
        )
    with loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    is_distilled = config.model_type == "distilbert"
    return {
        "layers": config.num_hidden_layers,
        "hidden_size": config.hidden_size,
        "attention_heads": config.num_attention_heads,
        "intermediate_size": config.hidden_dim if is_distilled else config.intermediate_size,
        "layer_norm_eps": 1e-12 if is_distilled else config.layer_norm_eps,
    }


def _unlike_bert(config: dict[str, Any]) -> str | None:
    kind = config.get("model_type")
    activation = config.get("hidden_act", config.get("activation", "gelu"))
    if kind not in _KINDS:
        return f"it is of the kind {kind!r}, and we know how to load only layers that are built like BERT's"
    if activation != "gelu":
        return f"its activation is {activation}, where our layers have GELU"
    if config.get("position_embedding_type", "absolute") != "absolute":
        return "its attention reads relative positions, which our layers do not"
    if config.get("is_decoder"):
        return "it is a decoder, whose tokens see only those before them"
    return None


def stock_model(name: str) -> Any:
    from transformers import AutoModel

    with loading(name):
        loaded: Any = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
        model, report = loaded
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise ValueError(f"its weights lack {min(missing)}.")
    return model


@torch.no_grad()
def load(encoder: Any, name: str) -> None:
    """Load the pretrained weights into a `model.Encoder`."""
    stock = stock_model(name)
    embedding = encoder.embedding
    source = stock.state_dict()
    kind = stock.config.model_type
    # Only the first segment is used. DistilBERT has none, which is the same as one of zeros.
    segments = source.get("embeddings.token_type_embeddings.weight", torch.zeros(1, 1))
    embedding.segment.weight.copy_(segments[:2])
    if embedding.absolute:
        first = stock.config.pad_token_id + 1 if kind.endswith("roberta") else 0  # RoBERTa counts from there
        positions = source["embeddings.position_embeddings.weight"][first:][: len(embedding.position.weight)]
        embedding.position.weight[: len(positions)] = positions
    stack = "transformer" if kind == "distilbert" else "encoder"
    names = _OF_DISTILBERT if kind == "distilbert" else LAYER_NAMES
    for part in ("weight", "bias"):
        embedding.get_parameter(f"norm.{part}").copy_(source[f"embeddings.LayerNorm.{part}"])
        for i, layer in enumerate(encoder.layers):
            for ours, theirs in names.items():
                stacked = torch.cat([source[f"{stack}.layer.{i}.{module}.{part}"] for module in theirs])
                layer.get_parameter(f"{ours}.{part}").copy_(stacked)
