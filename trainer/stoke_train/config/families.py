"""The settings of each model family. A field without a flag defines the model too, and its run records it."""

from dataclasses import dataclass, field
from typing import Any

from stoke_common.options import flag
from stoke_train.config.values import flat

BERT_BASE = "google-bert/bert-base-uncased"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
RANDOM = "random"
BUILT_IN = "built-in"
OWN = "own"
_SIZE = {"least": 1, "below": 2**20}


@dataclass(frozen=True)
class EncoderSettings:
    """These shape the paper's encoder."""

    heading = "Encoder (presets paper and mini)"

    encoder: str = flag(BERT_BASE, f"A BERT, RoBERTa, XLM-R or DistilBERT, by name or folder; or '{RANDOM}'.")
    learning_rate: float = flag(
        2e-5, "Peak learning rate of the encoder and the decoder, or of your own model.", least=0
    )
    dropout: float = flag(0.1, "Dropout in the encoder.", least=0, below=1)
    layers: int = flag(12, "Layers; 0 for no encoder. A pretrained BERT gives its first ones.", least=0, below=1000)
    hidden_size: int = flag(768, "Width of the encoder.", **_SIZE)
    attention_heads: int = flag(12, "Attention heads.", **_SIZE)
    intermediate_size: int = flag(3072, "Width of the feed-forward layers.", **_SIZE)
    layer_norm_eps: float = flag(1e-12, "Epsilon of LayerNorm.", least=0)
    absolute_positions: bool = flag(False, "Ablation: absolute positions in place of the temporal embedding.")
    full_attention: bool = flag(False, "Ablation: no structural mask.")
    packed: bool = flag(True, "Skip padding. Without it, the plain form in model.py runs, which is slower.")
    pruned: bool = True  # whether the packed form also skips the states that cannot reach [MASK] under Eq. 2
    farthest: int = 4096  # displacements beyond this share a row


@dataclass(frozen=True)
class MiniSettings:
    """These change the encoder. With their defaults it is the paper's."""

    heading = "Encoder (the changes of the preset mini, which the paper does not have)"

    table_rate: float = flag(1.0, "How many times the learning rate the embedding tables get.", least=0)
    echo_init: bool = flag(False, "Start a random encoder so that entities in the tree raise their own logits.")
    pass_through: bool = flag(False, "Start any encoder's attention as passing on what it reads.")
    trunk_gate: bool = flag(False, "Tell the subject from objects by a learned sign for each dimension.")
    role_segments: bool = flag(False, "Give each branch a segment tag by how its relation matches the query's.")


@dataclass(frozen=True)
class DecoderSettings:
    """These change the decoder. With their defaults it is the paper's."""

    heading = "Decoder (changes that the paper does not have)"

    label_smoothing: float = flag(0.0, "Label smoothing.", least=0, below=1)
    tied: bool = flag(False, "Use the entity table as the decoder's last matrix.")
    names: bool = flag(False, "Use the words of names.")


# Each feature of the copy head, in order, and about its mean logarithm, so that the layers start from centred inputs.
_FEATURES = {
    "facts_within_0": 0.5,
    "facts_within_2": 1.2,
    "facts_within_10": 2.0,
    "facts_within_60": 3.0,
    "facts": 4.5,
    "facts_as_answer": 1.5,
    "facts_with_subject": 1.0,
    "is_subject": 0.0,
    "paths_via_rare": 1.0,
    "paths_via_recent": 1.0,
    "paths_both_today": 0.2,
    "paths_today": 0.2,
    "paths_near": 0.2,
    "paths_via_partner": 0.2,
    "paths_as_asked": 0.2,
    "answer_today": 0.2,
    "answer_nearby": 0.2,
    "asked_of_subject": 0.2,
    "inverse_of_subject": 0.2,
}


# Where each bucket of a branch's distance in time begins.
_DISTANCES = (1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 22, 32, 48, 72, 110, 170, 260, 400, 750, 1500, 6000, 50000)


@dataclass(frozen=True)
class FeatureSettings:
    """What defines the copy head's inputs. tests/plain/features.py has each formula."""

    features: tuple[str, ...] = tuple(_FEATURES)
    centres: tuple[float, ...] = tuple(_FEATURES.values())
    reaches: tuple[int, ...] = (0, 2, 10, 60)  # of `facts_within_N`
    distances: tuple[int, ...] = _DISTANCES
    path_reach: int = 3  # steps from the query to the second fact of a dated path
    crowd: int = 512  # an object with more facts than this within that reach says little, and would cost much


@dataclass(frozen=True)
class CopySettings:
    """These shape the copy head."""

    heading = "Copy head (preset fast; --head-* and --members serve a forecast too)"

    head_learning_rate: float = flag(8e-3, "Peak learning rate of the copy head or the forecaster.", least=0)
    head_dropout: float = flag(0.2, "The copy head's dropout, or the forecaster's input noise.", least=0, below=1)
    members: int = flag(1, "How many heads are trained side by side and averaged.", least=1, below=1000)
    names: bool = flag(False, "Use the words of names.")
    head_size: int = flag(64, "Width of the layers of the copy head or the forecaster.", **_SIZE)
    branch_size: int = flag(48, "Width of a branch's vector.", **_SIZE)
    entity_size: int = flag(32, "Width of the copy head's entity table.", **_SIZE)
    entity_decay: float = flag(0.3, "AdamW's decay on that table.", least=0)
    entity_weight: float = flag(0.3, "How much the entity term counts in a prediction.", least=0)
    outside_size: int = flag(12, "Width of the network for candidates outside the tree.", **_SIZE)
    dated_paths: bool = flag(True, "Keep the train facts in memory, for paths near the query's time.")
    negatives: int = flag(256, "How many candidates outside the tree a step samples.", least=1)
    inputs: FeatureSettings = field(default_factory=FeatureSettings)


@dataclass(frozen=True)
class ForecastFamily:
    """These shape a ranker of candidates."""

    heading = "Forecaster (preset fast on forecast shards)"

    head_learning_rate: float = flag(8e-3, "Peak rate.", least=0)
    head_dropout: float = flag(0.25, "Noise on the query's own features, in standard deviations.", least=0, below=1)
    members: int = flag(1, "How many are trained side by side and averaged.", least=1, below=1000)
    head_size: int = flag(64, "Width of its layers.", **_SIZE)
    burst_damping: float = 0.0  # each of a question's N true answers weighs N to the minus this
    # The features that it reads, by name and in order. Its rows may have more.
    candidate_features: tuple[str, ...] = ()
    query_features: tuple[str, ...] = ()
    built_in_id: str | None = None  # of the built-in weights that it started from


@dataclass(frozen=True)
class UserClass:
    """The class that --model names, if there is one."""

    class_name: str | None = None  # it is only ever compared and shown, and never imported
    model_args: dict[str, Any] = field(default_factory=dict)  # keywords of its constructor


@dataclass(frozen=True)
class OwnFamily:
    """All that a user's own module has."""

    heading = "A model of your own (--model)"

    learning_rate: float = flag(2e-5, "Peak learning rate.", least=0)
    user: UserClass = field(default_factory=UserClass)


@dataclass(frozen=True)
class DecoderFamily:
    encoder: EncoderSettings
    mini: MiniSettings
    decoder: DecoderSettings
    user: UserClass

    @property
    def is_the_papers(self) -> bool:
        changes = flat(self.mini) | flat(self.decoder)
        return changes.pop("table_rate") == 1 and not any(changes.values())


@dataclass(frozen=True)
class CopyFamily:
    copy: CopySettings


@dataclass(frozen=True)
class CopyOnEncoderFamily:
    encoder: EncoderSettings
    mini: MiniSettings
    copy: CopySettings


# `loading.py` has each family's model under the same name.
FAMILIES: dict[str, Any] = {
    "decoder": DecoderFamily,
    "copy": CopyFamily,
    "copy_on_encoder": CopyOnEncoderFamily,
    "forecast": ForecastFamily,
    "walks": ForecastFamily,
    OWN: OwnFamily,
}
HEADS = ("decoder", "copy", "forecast", "walks", OWN)
OF_CANDIDATES = ("forecast", "walks")  # the heads that rank a row's candidates


def family_of(head: str, layers: int) -> str:
    return "copy_on_encoder" if head == "copy" and layers else head
