"""Running out of memory, and how much an encoder needs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stoke_common.console import is_out_of_memory
from stoke_prep.shards import StokeError
from stoke_train.config.families import EncoderSettings


class OutOfMemory(StokeError):
    pass


def encoder_bytes(shape: EncoderSettings, tokens: int, training: bool) -> int:
    """Return about what an encoder needs for one tree of this length."""
    mask = 12 * tokens**2
    states = 4 * tokens * (14 * shape.hidden_size + shape.intermediate_size)
    weights = 16 * shape.attention_heads * tokens**2  # the fused attention of the packed form does without these
    if not training:
        return mask + states + (0 if shape.packed else weights)
    if not shape.packed:
        return mask + (states + weights) * shape.layers
    # With dropout, a CPU keeps the attention weights for the backward pass. The last layers are small.
    whole_layers = max(1, shape.layers - (1 if shape.full_attention else 3))
    return mask + (states + (weights if shape.dropout > 0 else 0)) * whole_layers


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error):
            raise OutOfMemory(f"Out of memory. {remedy}") from error
        raise


def release_memory() -> None:
    """Give back to a card what failed work held. Call it outside `except`, whose traceback holds those tensors."""
    gc.collect()
    torch.cuda.empty_cache()
