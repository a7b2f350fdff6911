"""SToKE (Gao et al., Findings of ACL 2023), sections 4.2 and 4.3: Eq. 1 to 5, on padded trees under a dense mask.

Each equation is written here alone. By default `packed.py` calls them on trees without padding. If an edit makes that
compute something else, this file runs from top to bottom instead. What the paper does not have is in `variants`.

Shapes: B trees, L tokens in the longest tree, D the width, H attention heads, E entities. In attention, Q tokens read
K tokens. Here both are L, and the packed form has fewer.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from stoke_common.facts import Facts
from stoke_prep.shards import FIRST_ENTITY, PAD, Batch, Catalog, Manifest, RowSource
from stoke_train import pretrained
from stoke_train.config.families import RANDOM, EncoderSettings
from stoke_train.config.settings import Settings
from stoke_train.interface import Model
from stoke_train.runtime.kernels import cross_entropy, look_up, scaled_dot_product_attention, with_less_memory
from stoke_train.sizes import CatalogOfSizes, batch_of, settings_of_sizes


class Tokens(NamedTuple):
    """The tokens of some event evolution trees (4.1). All fields have one shape."""

    token: Tensor  # an entity, a relation, or one of [PAD], [CLS], [SEP] and [MASK]
    position: Tensor  # the temporal position, which the facts of one time share
    displacement: Tensor  # the fact's time minus the query's
    branch: Tensor  # 0 for the trunk, and then a number for each fact
    layer: Tensor  # a number for each time
    segment: Tensor  # the paper gives every token the segment tag 0

    def unsqueeze(self, axis: int) -> "Tokens":
        return Tokens(*(field.unsqueeze(axis) for field in self))


class Embedding(nn.Module):
    """4.2.1: the sum of a token embedding, a temporal embedding and BERT's segment embedding."""

    def __init__(self, settings: EncoderSettings, manifest: Manifest) -> None:
        super().__init__()
        width = settings.hidden_size
        steps = manifest.time.steps
        self.num_entities = manifest.num_entities
        self.absolute = settings.absolute_positions  # an ablation of Table 4
        self.token = nn.Embedding(FIRST_ENTITY + manifest.num_entities + 2 * manifest.num_relations, width)
        self.segment = nn.Embedding(2, width)
        self.position = nn.Embedding(manifest.tree.longest(steps), width)
        if not self.absolute:
            window = steps if manifest.tree.window is None else manifest.tree.window
            farthest = min(steps - 1, settings.farthest, window)
            self.displacement = nn.Embedding(farthest + 1, width)
            self.past_now_future = nn.Parameter(torch.eye(width).repeat(3, 1, 1))
        self.norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.dropout = nn.Dropout(settings.dropout)

    def tokens_of(self, batch: Batch) -> Tokens:
        """Return the batch's tokens on the host, with the trees end to end."""
        position = batch.temporal_index
        if self.absolute:
            position = np.arange(len(batch.tokens)) - np.repeat(batch.offsets[:-1], batch.lengths)
        position = position.clip(max=self.position.num_embeddings - 1)
        layer = (batch.temporal_index + 2) // 3  # a layer has three positions: subject, relations and objects
        fields = (batch.tokens, position, batch.displacement, batch.branch_id, layer, np.zeros_like(layer))
        return Tokens(*(torch.from_numpy(field.astype(np.int32)) for field in fields))

    def of_token(self, tokens: Tokens) -> Tensor:
        return look_up(tokens.token, self.token.weight)

    def of_time(self, tokens: Tokens) -> Tensor:
        """Compute Eq. 1: W (e + tau), for the position's e and the distance's tau.

        W is that of the past, now or the future.

        It equals W e + W tau, so each W is applied to the rows of the two tables, and not to every token.
        """
        if self.absolute:
            return look_up(tokens.position, self.position.weight)
        distance = tokens.displacement.abs().clamp(max=self.displacement.num_embeddings - 1)
        rows = torch.cat([self.position.weight, self.displacement.weight])
        under_each_w = (rows @ self.past_now_future.mT).flatten(0, 1).float()
        first_e = (tokens.displacement.sign() + 1) * len(rows)
        first_tau = first_e + self.position.num_embeddings
        return look_up(first_e + tokens.position, under_each_w) + look_up(first_tau + distance, under_each_w)

    def of_segment(self, tokens: Tokens) -> Tensor:
        return self.segment.weight[0]

    def forward(self, tokens: Tokens) -> Tensor:
        summed = self.of_token(tokens) + self.of_time(tokens) + self.of_segment(tokens)
        embedded: Tensor = self.dropout(self.norm(summed))
        return embedded

    def vectors(self) -> tuple[Tensor, Tensor]:
        """Return the rows of the entities, and those of the relations and their inverses."""
        table = self.token.weight[FIRST_ENTITY:]
        return table[: self.num_entities], table[self.num_entities :]


Sees = Callable[[Tokens, Tokens], Tensor]


def sees(query: Tokens, key: Tokens) -> Tensor:
    """Return, by Eq. 2, whether one token of a tree sees another."""
    same_branch = query.branch == key.branch  # the trunk counts as one
    either_is_in_trunk = (query.branch == 0) | (key.branch == 0)
    branch_and_its_subject = (query.layer == key.layer) & either_is_in_trunk
    sees = same_branch | branch_and_its_subject
    return sees


class Layer(nn.Module):
    """4.2.2: a layer of BERT, whose self-attention is under the structural mask.

    It works in three steps. The paper's use no token's position or time, but the first two are given them.
    """

    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        width = settings.hidden_size
        self.heads = settings.attention_heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.intermediate = nn.Linear(width, settings.intermediate_size)
        self.output = nn.Linear(settings.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, settings.layer_norm_eps)
        self.dropout = nn.Dropout(settings.dropout)

    def project(self, x: Tensor, context: Tensor, queries: Tokens, keys: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """Return a query for each state of `x`, and a key and a value for each of `context`: [..., H, D / H]."""
        query = self.query(x)
        key, value = self.key_value(context).chunk(2, -1)
        heads = (self.heads, -1)
        return query.unflatten(-1, heads), key.unflatten(-1, heads), value.unflatten(-1, heads)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, queries: Tokens, keys: Tokens) -> Tensor:
        """Compute Eq. 3 for each head: softmax(query key^T / sqrt(D / H) + mask) value, of shape [B, Q, H, D / H]."""
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        dropout = self.dropout.p if self.training else 0.0
        return scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """Add to each state what its heads attended to, and then the feed-forward network's output: [..., D]."""
        x = self.attention_norm(x + self.dropout(self.attention_output(attended.flatten(-2))))
        fed_forward = with_less_memory(lambda wide: self.output(F.gelu(wide)), self.intermediate(x))
        finished: Tensor = self.output_norm(x + self.dropout(fed_forward))
        return finished

    def forward(self, x: Tensor, mask: Tensor, tokens: Tokens) -> Tensor:
        query, key, value = self.project(x, x, tokens, tokens)
        return self.finish(x, self.attend(query, key, value, mask, tokens, tokens))


def init_as_bert(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=0.02)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)


class Padded(NamedTuple):
    tokens: Tokens  # [B, L]
    mask_position: Tensor  # [B]: where `[MASK]` is


class Encoder(nn.Module):
    """The mask transformer encoder: from a tree to the last state of its `[MASK]`."""

    def __init__(self, settings: EncoderSettings, embedding: Embedding, layer: type[Layer] = Layer) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = embedding
        self.layers = nn.ModuleList(layer(settings) for _ in range(settings.layers))
        self.apply(init_as_bert)

    def start(self) -> None:
        """Start as in Appendix B: the layers are those of a pretrained BERT, and the tables are new."""
        if self.settings.encoder != RANDOM:
            pretrained.load(self, self.settings.encoder)

    def inputs(self, batch: Batch) -> Padded:
        lengths = batch.lengths.tolist()
        fields = (pad_sequence(list(field.split(lengths)), True, PAD) for field in self.embedding.tokens_of(batch))
        return Padded(Tokens(*fields), torch.tensor(batch.mask_position))

    def structural_mask(self, sees: Sees, queries: Tokens, keys: Tokens) -> Tensor:
        """Return [B, 1, Q, K]: 0 where one token sees another, and -inf elsewhere. No token sees padding."""
        query = queries.unsqueeze(2)
        key = keys.unsqueeze(1)
        is_seen = sees(query, key) | self.settings.full_attention  # an ablation of Table 4
        return torch.where(is_seen & (key.token != PAD), 0.0, -torch.inf)[:, None]

    def forward(self, trees: Padded, sees: Sees) -> Tensor:
        """Return [B, D]."""
        x: Tensor = self.embedding(trees.tokens)
        mask = self.structural_mask(sees, trees.tokens, trees.tokens)
        for layer in self.layers:
            x = layer(x, mask, trees.tokens)
        return x[torch.arange(len(x), device=x.device), trees.mask_position]

    @torch.no_grad()
    def attention(self, tree: Batch, sees: Sees) -> list[Tensor]:
        """Return, for Table 3, each layer's [L, L] in one tree: the attention from token to token, over all heads."""
        device = self.embedding.token.weight.device
        tokens = Tokens(*(field[None].to(device) for field in self.embedding.tokens_of(tree)))
        x = self.embedding(tokens)
        mask = self.structural_mask(sees, tokens, tokens)
        # With a one-hot value for each token, what a head attends to is its weights.
        one_hot = torch.eye(x.shape[1], device=device)[None, :, None].expand(-1, -1, self.settings.attention_heads, -1)
        weights = []
        for layer in cast(list[Layer], self.layers):
            query, key, _ = layer.project(x, x, tokens, tokens)
            weights.append(layer.attend(query, key, one_hot, mask, tokens, tokens)[0].mean(1).cpu())
            x = layer(x, mask, tokens)
        return weights


class Decoder(nn.Module):
    """4.3: from the state of `[MASK]` to the entities. It does not score the four special tokens."""

    trains_in_float32 = True  # whatever the precision of the encoder's layers

    def __init__(self, width: int, num_entities: int, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing  # the paper has none
        self.first = nn.Linear(width, width)
        self.add_last_layer(width, num_entities)
        self.apply(init_as_bert)

    def add_last_layer(self, width: int, num_entities: int) -> None:
        self.second = nn.Linear(width, num_entities)

    def last_layer(self, hidden: Tensor, embedding: Embedding) -> Tensor:
        logits: Tensor = self.second(hidden)
        return logits

    def forward(self, state: Tensor, embedding: Embedding) -> Tensor:
        """Compute Eq. 4 before its softmax: [B, E]."""
        return self.last_layer(self.first(state), embedding)

    def loss(self, logits: Tensor, answer: Tensor) -> Tensor:
        """Compute Eq. 5, as [B]. Each fact is two queries: one for its object, and one for its subject."""
        return cross_entropy(logits, answer, self.label_smoothing)


class Parts:
    """What a preset chooses for the model. These are the paper's, and `variants/mini.py` has those of `mini`."""

    def __init__(self, settings: Settings, manifest: Manifest) -> None:
        self.shape: EncoderSettings = settings.model.encoder
        self.manifest = manifest

    def embedding(self, kind: type[Embedding]) -> Embedding:
        """Make the embedding. `kind` has what a subclass of `SToKE` changes in it."""
        return kind(self.shape, self.manifest)

    def decoder(self, kind: type[Decoder]) -> Decoder:
        return kind(self.shape.hidden_size, self.manifest.num_entities)

    def start(self, encoder: Encoder, decoder: Decoder, catalog: Catalog) -> None:
        """Set the weights that a new run does not leave as they were made."""
        encoder.start()

    def learning_rate(self, weight_name: str) -> float:
        return self.shape.learning_rate


class SToKE(Model):
    """The paper's model: an encoder of event evolution trees under a decoder. Subclass it to change it.

    A subclass trains under `--model`, and starts with all that its preset gives. It can override `sees`, or set
    `Embedding`, `Layer` or `Decoder` to a subclass of its own. A constructor of its own passes its `*args` on, and
    takes `model_args` as keywords.
    """

    Embedding = Embedding
    Layer = Layer
    Decoder = Decoder

    has_layers = True
    hides_newcomers = True

    def __init__(
        self, settings: Settings, catalog: Catalog, parts: type[Parts] = Parts, form: type[Encoder] = Encoder
    ) -> None:
        super().__init__(settings, catalog)
        self.parts = parts(settings, catalog.manifest)
        self.encoder = form(self.parts.shape, self.parts.embedding(self.Embedding), self.Layer)
        self.decoder = self.parts.decoder(self.Decoder)
        self.replayable = self.parts.shape.packed

    @classmethod
    def from_sizes(
        cls,
        num_entities: int,
        num_relations: int,
        *,
        window: int = 10,
        layers: int = 3,
        hidden_size: int = 128,
        attention_heads: int = 4,
        model_args: dict[str, Any] | None = None,
    ) -> Self:
        """Make the paper's model with random weights, for a notebook. It needs no shards. Call its `read` on trees.

        Args:
            num_entities: How many entities there are.
            num_relations: How many relations there are, without their inverses.
            window: The most steps between a query and a fact of its tree.
            layers: The number of layers.
            hidden_size: Their width. The feed-forward networks are four times as wide.
            attention_heads: The number of heads in a layer.
            model_args: Keywords for the constructor of a subclass.
        """
        settings = settings_of_sizes(layers, hidden_size, attention_heads)
        return cls(settings, CatalogOfSizes(num_entities, num_relations, window), **model_args or {})

    def read(self, trees: Mapping[str, Tensor]) -> Tensor:
        """Return the logits, [queries, entities], with their gradients.

        Args:
            trees: `tokens`, `temporal_index`, `displacement` and `branch_id`, each [queries, length] and padded with
                zeros, as in a batch of `TreeDataset`.
        """
        return self.score(batch_of(trees, self.manifest.num_entities), None)

    def sees(self, query: Tokens, key: Tokens) -> Tensor:
        """Return whether each `query` token sees each `key` token, by Eq. 2. The two broadcast against each other."""
        return sees(query, key)

    def start(self, shards: RowSource) -> None:
        self.parts.start(self.encoder, self.decoder, shards)

    def encode(self, trees: Padded) -> Tensor:
        """Return [B, D], in float32."""
        with self.hardware.autocast():
            state: Tensor = self.encoder(trees, self.sees)
        return state.float()

    def score(self, batch: Batch, left_out: Facts | None) -> Tensor:
        """Return [B, E]: each entity's logit. It is always in float32, since bfloat16 would make false ties."""
        state = self.encode(self.hardware.move(self.encoder.inputs(batch)))
        logits: Tensor = self.decoder(state, self.encoder.embedding)
        return logits

    def training_inputs(self, batch: Batch, left_out: Facts | None, rng: np.random.Generator) -> Any:
        return self.encoder.inputs(batch), torch.tensor(batch.answer, dtype=torch.long)

    def forward(self, inputs: Any) -> Tensor:
        """Return [B]: each query's loss."""
        trees, answer = inputs
        state = self.encode(trees)
        with self.hardware.autocast(enabled=not self.decoder.trains_in_float32):
            logits = self.decoder(state, self.encoder.embedding)
        return self.decoder.loss(logits, answer)

    def rate_and_decay(self, name: str, decay: float) -> tuple[float, float]:
        return self.parts.learning_rate(name), decay

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.encoder.embedding.vectors()

    def attention(self, tree: Batch) -> list[Tensor]:
        return self.encoder.attention(tree, self.sees)

    def outputs_on(self, trees: Batch) -> dict[str, Tensor]:
        inputs = self.hardware.move(self.training_inputs(trees, None, np.random.default_rng(0)))
        return {"scores": self.score(trees, None), "loss": self(inputs)}
