"""A stock BERT under `transformers.Trainer`, on a shard folder. It imports nothing of stoke-tkg.

    python examples/stock_bert.py SHARDS scores.parquet
    stoke-eval --shards SHARDS --scores scores.parquet

It needs `pip install datasets accelerate`.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from datasets import Dataset, load_dataset
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments, set_seed

PAD = 0
MASK = 3
FIRST_ENTITY = 4
NO_LABEL = -100
FARTHEST = 16  # steps. Tokens that lie farther from the query share an embedding.
LISTED = 100  # answers to each question


def collate(rows):
    def padded(name):
        return pad_sequence([torch.tensor(row[name]) for row in rows], batch_first=True)

    tokens = padded("tokens")
    positions = padded("temporal_index")
    branch = padded("branch_id")
    layer = (positions + 2) // 3
    is_trunk = branch == 0
    is_real = tokens != PAD

    same_branch = branch[:, :, None] == branch[:, None]
    same_layer = layer[:, :, None] == layer[:, None]
    sees = same_branch | (same_layer & (is_trunk[:, :, None] | is_trunk[:, None]))
    sees = (sees & is_real[:, :, None] & is_real[:, None]) | torch.eye(tokens.shape[1], dtype=torch.bool)

    answers = torch.tensor([FIRST_ENTITY + row["answer"] for row in rows])
    return {
        "input_ids": tokens,
        "position_ids": positions,
        "token_type_ids": padded("displacement").clamp(-FARTHEST, FARTHEST) + FARTHEST,
        # Additive, with an axis for the heads. Under eager attention, a boolean mask would hide nothing.
        "attention_mask": torch.where(sees, 0.0, torch.finfo(torch.float32).min)[:, None],
        "labels": torch.where(tokens == MASK, answers[:, None], NO_LABEL),
    }


def small_bert(manifest, attention):
    config = BertConfig(
        vocab_size=FIRST_ENTITY + manifest["num_entities"] + 2 * manifest["num_relations"],
        type_vocab_size=2 * FARTHEST + 1,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=3,
        num_attention_heads=2,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        attn_implementation=attention,
    )
    return BertForMaskedLM(config)


def time_of(step, axis):
    """Return a step as a date, or as a number of the data's own."""
    if isinstance(axis["origin"], int):
        return str(axis["origin"] + step * axis["stride"])
    origin = np.datetime64(axis["origin"])
    unit, _ = np.datetime_data(origin.dtype)
    return str(origin + np.timedelta64(7 * step if axis["unit"] == "week" else step, unit))


def score_rows(folder, axis, queries, scores, answers):
    """Yield a row for each listed answer, with its question in names."""
    entities = list(load_dataset(folder, "entities", split="train")["name"])
    relations = list(load_dataset(folder, "relations", split="train")["name"])
    for query, own_scores, own_answers in zip(queries, scores.tolist(), answers.tolist(), strict=True):
        is_inverse, relation = divmod(query["relation"], len(relations))
        question = {
            "subject": "?",
            "relation": relations[relation],
            "object": "?",
            "time": time_of(query["time"], axis),
        }
        question["object" if is_inverse else "subject"] = entities[query["subject"]]
        for score, answer in zip(own_scores, own_answers, strict=True):
            yield question | {"entity": entities[answer], "score": score}


def main(folder, out, split="test", attention="sdpa", steps=1000):
    set_seed(0)
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    num_entities = manifest["num_entities"]
    data = load_dataset(folder)

    def best_entities(logits, labels):
        of_entities = logits[labels != NO_LABEL][:, FIRST_ENTITY : FIRST_ENTITY + num_entities]
        return tuple(of_entities.topk(min(LISTED, num_entities)))

    with TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            scratch,
            max_steps=steps,
            learning_rate=2e-3,
            warmup_steps=steps // 10,
            per_device_train_batch_size=64,
            per_device_eval_batch_size=64,
            remove_unused_columns=False,  # the collator needs them
            save_strategy="no",
            report_to="none",
        )
        model = small_bert(manifest, attention)
        trainer = Trainer(model, arguments, collate, data["train"], preprocess_logits_for_metrics=best_entities)
        trainer.train()
        scores, answers = trainer.predict(data[split]).predictions
    queries = data[split].select_columns(["subject", "relation", "time"])
    Dataset.from_list(list(score_rows(folder, manifest["time"], queries, scores, answers))).to_parquet(out)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("out")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
    parser.add_argument("--steps", type=int, default=1000)
    main(**vars(parser.parse_args()))
