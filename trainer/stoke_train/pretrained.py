"""Pretrained BERT weights enter here, through one table of names."""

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


@contextmanager
def loading(name: str) -> Iterator[None]:
    # transformers is imported only here, on use: it takes seconds, and an opened run has no need of it.
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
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
            f"(`git lfs pull` fetches them). Or use --encoder {RANDOM}."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def shape(name: str) -> dict[str, Any]:
    """The settings that a pretrained encoder fixes."""
    from transformers import AutoConfig

    with loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type != "bert" or config.hidden_act != "gelu":
            raise ValueError(f"it is not a BERT with GELU (its type is {config.model_type}).")
    return {
        "layers": config.num_hidden_layers,
        "hidden_size": config.hidden_size,
        "attention_heads": config.num_attention_heads,
        "intermediate_size": config.intermediate_size,
        "layer_norm_eps": config.layer_norm_eps,
    }


@torch.no_grad()
def load(encoder: Any, name: str) -> None:
    """Into a `model.Encoder`."""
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
