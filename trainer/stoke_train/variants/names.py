"""Starting the token table from the words of names (--names)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stoke_train.pretrained import loading, stock_model


@torch.no_grad()
def mix_in_names(table: Tensor, names: list[str], encoder: str) -> None:
    """Make each row half what it was, and half its name's vector under the pretrained `encoder`."""
    read = _name_vectors(encoder, names)
    if read.shape != table.shape:  # a random projection keeps like names alike
        read = F.normalize(read @ torch.randn(read.shape[1], table.shape[1]))
    table.add_(read * table.norm(dim=1, keepdim=True)).div_(2**0.5)


def _name_vectors(encoder: str, names: list[str]) -> Tensor:
    """Return [names, D]: the mean word vector of each, less that of all, at length 1."""
    from transformers import AutoTokenizer

    with loading(encoder):
        tokenizer: Any = AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no vocabulary, which --names needs.")
    words = stock_model(encoder).get_input_embeddings().weight
    ids = tokenizer([name.replace("_", " ") for name in names], add_special_tokens=False)["input_ids"]
    starts = torch.tensor([0, *map(len, ids)]).cumsum(0)[:-1]
    end_to_end = torch.tensor([word for row in ids for word in row], dtype=torch.long)
    means = F.embedding_bag(end_to_end, words.float(), starts)
    return F.normalize(means - means.mean(0))
