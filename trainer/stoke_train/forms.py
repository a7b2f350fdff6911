"""Choosing the quickest form of the encoder that computes what `model.py` says, however that has been changed.

The forms are compared on scrambled weights, since fresh ones hide differences: the three W of Eq. 1 start equal.
"""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from stoke_common.console import is_out_of_memory, log
from stoke_prep.shards import Batch
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.model import Encoder, Padded, sees
from stoke_train.packed import Form, in_form
from stoke_train.packing import Packed

# The forms are compared on a batch of at most this size.
_MOST_TREES = 16
_MOST_BYTES = 1 << 28
_MOST_PAIRS = 1 << 24  # of tokens, whose mask is looked at
_TOLERANCE = 2e-3  # as a share of a tensor's norm. Summing in another order moves it about a thousandth of that.


class _Behaviour(NamedTuple):
    tensors: list[Tensor]  # the outputs, the gradients, and the outputs in training unless those are random
    is_random: bool  # in training, even without its dropout


def with_faithful_form(model: Model, trees: Batch) -> Settings:
    """Return the model's settings, with the quickest form that equals the plain one. This spoils its weights."""
    shape = model.settings.model.encoder
    with torch.random.fork_rng([model.hardware.device] if model.hardware.cuda else []):
        _scramble(model)
        compared = _some_of(trees, model)
        plain = _behaviour(model, compared, Form.PLAIN)
        if shape.pruned and _can_prune(model, trees) and _equals(model, compared, Form.PRUNED, plain):
            return model.settings
        form = Form.UNPADDED if _equals(model, compared, Form.UNPADDED, plain) else Form.PLAIN
    if shape.pruned or form is Form.PLAIN:
        _say_why(model, trees, form)
    changed = replace(shape, pruned=False) if form is Form.UNPADDED else replace(shape, packed=False)
    return replace(model.settings, model=replace(model.settings.model, encoder=changed))


@torch.no_grad()
def _scramble(model: Model) -> None:
    torch.manual_seed(0)
    for weight in model.parameters():
        spread = weight.shape[-1] ** -0.5 if weight.ndim > 1 else 0.2
        weight.add_(torch.randn_like(weight), alpha=0.7 * spread)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0  # the forms draw their masks in other shapes


def _some_of(trees: Batch, model: Model) -> Batch:
    """Return trees of different lengths, as many as are quick to compare."""
    by_length = np.argsort(trees.lengths, kind="stable")
    bytes_of_each = model.bytes_per_query(int(trees.lengths.max()), training=True)
    count = int(np.clip(_MOST_BYTES // bytes_of_each, 2, _MOST_TREES))
    return trees.take(by_length[np.linspace(0, len(trees) - 1, count).astype(int)])


def _behaviour(model: Model, trees: Batch, form: Form) -> _Behaviour:
    def outputs(seed: int) -> list[Tensor]:
        torch.manual_seed(seed)
        return list(model.outputs_on(trees).values())

    with in_form(form):
        model.eval()
        results = outputs(0)
        total = torch.stack([output.sin().sum() for output in results]).sum()  # any function of every number would do
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(total, weights, materialize_grads=True)
        with torch.no_grad():
            model.train()
            in_training = outputs(1)
            again = outputs(2)
    is_random = not _are_close(in_training, again)
    compared = [*(output.detach() for output in results), *gradients]
    if not is_random:
        compared += again
    return _Behaviour(compared, is_random)


def _equals(model: Model, trees: Batch, form: Form, plain: _Behaviour) -> bool:
    try:
        packed = _behaviour(model, trees, form)
    except Exception as error:  # code that the plain form runs, and that assumes its shapes
        if is_out_of_memory(error):
            raise
        return False
    return packed.is_random == plain.is_random and _are_close(packed.tensors, plain.tensors)


def _are_close(some: list[Tensor], others: list[Tensor]) -> bool:
    """Return whether two lists of tensors are about the same.

    A gradient that is 0 but for rounding, such as that of a key's bias, is measured against the typical one.
    """
    pairs = [(one.nan_to_num(0, 0, 0), other.nan_to_num(0, 0, 0)) for one, other in zip(some, others, strict=True)]
    gaps = torch.stack([(one - other).norm() for one, other in pairs])
    sizes = torch.stack([other.norm() for _, other in pairs])
    return bool((gaps <= _TOLERANCE * (sizes + 0.01 * sizes.median())).all())


@torch.no_grad()
def _can_prune(model: Model, trees: Batch) -> bool:
    """Return whether the tokens of the query's own branch and subject see no others than pruning keeps for them.

    A mask may differ in few trees. This needs no weights, so it reads many more trees than are compared.
    """
    encoder = _encoder(model)
    if encoder.settings.full_attention:
        return True
    count = max(1, _MOST_PAIRS // int(trees.lengths.max()) ** 2)
    tokens, mask_position = model.hardware.move(Encoder.inputs(encoder, trees.take(np.arange(len(trees))[:count])))
    is_seen = encoder.structural_mask(getattr(model, "sees", sees), tokens, tokens)[:, 0] == 0
    in_trunk = tokens.branch == 0
    in_its_layer = tokens.layer == tokens.layer.gather(1, mask_position[:, None].long())
    in_its_branch = tokens.branch == tokens.branch.gather(1, mask_position[:, None].long())
    seen_by_mask = is_seen[torch.arange(len(is_seen), device=is_seen.device), mask_position]
    of_query = in_its_branch | (in_its_layer & in_trunk)
    seen_by_query = (is_seen & of_query[..., None]).any(1)
    return not bool((seen_by_mask & ~of_query).any() or (seen_by_query & ~(in_trunk | in_its_layer)).any())


def _say_why(model: Model, trees: Batch, form: Form) -> None:
    batch = trees.take(np.arange(len(trees))[: model.settings.run.batch_size])
    cost = _states(model, batch, form) / _states(model, batch, Form.PRUNED)
    if form is Form.UNPADDED:
        cause = "This model lets [MASK] reach further than the paper's does, so only padding is skipped."
    else:
        cause = (
            "The packed form would compute something else than this model, so the plain form in model.py trains. A "
            "change stays packed if it keeps to `sees`, the embedding, the decoder and the three steps of a layer."
        )
    log.info("%s It computes about %.1f times as many states, and takes about that much longer.", cause, cost)


def _states(model: Model, batch: Batch, form: Form) -> int:
    """Count the states that all layers compute for the batch."""
    encoder = _encoder(model)
    with in_form(form):
        trees: Any = encoder.inputs(batch)
    if isinstance(trees, Padded):
        return len(encoder.layers) * trees.tokens.token.numel()
    counts = [len(stage.computed_tokens) for stage in cast(Packed, trees).stages]
    return sum(counts) + counts[0] * (len(encoder.layers) - len(counts))


def _encoder(model: Model) -> Encoder:
    return cast(Encoder, model.encoder)
