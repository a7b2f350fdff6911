"""Opening a pretrained encoder, and the settings that it fixes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

from safetensors import SafetensorError

from stoke_common.console import is_out_of_memory
from stoke_prep.shards import StokeError
from stoke_train.config.families import RANDOM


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
