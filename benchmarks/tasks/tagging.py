#!/usr/bin/env python3
"""Trains a tagger on WNUT 17 with Lockstep and with PyTorch, and prints the entity F1 of each.

The tagger is a BiLSTM over character n-grams, or with --pretrained a fine-tuned transformer.
Neither side sees the scored rows in training. The folder has wnut17train.conll and
emerging.dev.conll.
"""

import functools
import itertools
import json
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common
import torch
import transformers
from seqeval.metrics import f1_score
from torch import nn

BATCH = 32
DIM, UNITS, BUCKETS, SHORTEST, LONGEST, DROPOUT = 64, 64, 65536, 2, 4, 0.3
BILSTM_RATE, BILSTM_EPOCHS = 0.01, 8
TUNING_RATE, TUNING_EPOCHS, WARMUP_STEPS = 2e-4, 3, 32

BILSTM_CONFIG = f"""
data {{
  format: CONLL
  feature {{
    name: "text"
    text {{
      tokenizer: WHITESPACE
      char_ngrams {{ min: {SHORTEST} max: {LONGEST} }}
      buckets: {BUCKETS}
    }}
  }}
}}
model {{
  layer {{ embedding {{ dim: {DIM} }} }}
  layer {{ sequence_pool {{}} }}
  layer {{ dropout {{ rate: {DROPOUT} }} }}
  layer {{ lstm {{ units: {UNITS} bidirectional: true }} }}
  layer {{ dropout {{ rate: {DROPOUT} }} }}
  layer {{ linear {{}} }}
}}
optimizer {{ adam {{}} learning_rate: {BILSTM_RATE} schedule {{ linear {{}} }} }}
train {{ epochs: {BILSTM_EPOCHS} batch_size: {BATCH} }}
"""


def tuning_config(folder: Path) -> str:
    tokenizer, model = (
        json.dumps(str(path), ensure_ascii=False) for path in (folder / "tokenizer.json", folder)
    )
    return f"""
data {{
  format: CONLL
  feature {{ name: "text" text {{ tokenizer_file: {tokenizer} }} }}
}}
model {{
  layer {{ transformer {{ pretrained: {model} }} }}
  layer {{ linear {{}} }}
}}
optimizer {{
  adamw {{ only_matrices: true }}
  learning_rate: {TUNING_RATE}
  clip_norm: 1
  schedule {{ linear {{}} warmup_steps: {WARMUP_STEPS} }}
}}
train {{ epochs: {TUNING_EPOCHS} batch_size: {BATCH} mode: STATIC }}
"""


@dataclass
class Sentence:
    words: list[str]
    tags: list[str]


@dataclass
class Tagger:
    layers: nn.Module
    logits: Callable[[list[Sentence]], torch.Tensor]  # A row for each word of the batch, in order.
    optimizers: list[Any]
    epochs: int
    warmup_steps: int = 0
    clip_norm: float | None = None


def read(path: Path) -> list[Sentence]:
    """A line that is empty or only a tab ends a sentence."""
    lines = path.read_text(encoding="utf-8").split("\n")
    sentences = []
    for filled, group in itertools.groupby(lines, key=lambda line: bool(line.strip())):
        if filled:
            words, tags = zip(*(line.split("\t") for line in group))
            sentences.append(Sentence(list(words), list(tags)))
    return sentences


@functools.cache
def buckets_of(word: str) -> list[int]:
    """The blank keeps a short word apart from the n-gram of the same characters."""
    marked, sizes = f"<{word}>", range(SHORTEST, LONGEST + 1)
    ngrams = [marked[at : at + size] for size in sizes for at in range(len(marked) - size + 1)]
    return [zlib.crc32(token.encode()) % BUCKETS for token in [f" {word}", *ngrams]]


def bilstm(classes: int) -> Tagger:
    table = nn.EmbeddingBag(BUCKETS, DIM, mode="mean", sparse=True)
    nn.init.uniform_(table.weight, -1 / DIM, 1 / DIM)
    dropout, lstm = nn.Dropout(DROPOUT), nn.LSTM(DIM, UNITS, bidirectional=True)
    head = nn.Linear(2 * UNITS, classes)

    def logits(batch: list[Sentence]) -> torch.Tensor:
        bags = [buckets_of(word) for sentence in batch for word in sentence.words]
        starts = torch.tensor([0, *itertools.accumulate(map(len, bags[:-1]))])
        words = dropout(table(torch.tensor([id_ for bag in bags for id_ in bag]), starts))
        sentences = words.split([len(sentence.words) for sentence in batch])
        states, _ = lstm(nn.utils.rnn.pack_sequence(sentences, enforce_sorted=False))
        result: torch.Tensor = head(dropout(torch.cat(nn.utils.rnn.unpack_sequence(states))))
        return result

    optimizers = [
        torch.optim.SparseAdam([table.weight], BILSTM_RATE),
        torch.optim.Adam([*lstm.parameters(), *head.parameters()], BILSTM_RATE),
    ]
    return Tagger(nn.ModuleList([table, dropout, lstm, head]), logits, optimizers, BILSTM_EPOCHS)


def transformer(classes: int, folder: Path) -> Tagger:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    body = transformers.AutoModel.from_pretrained(folder)
    head = nn.Linear(body.config.hidden_size, classes)

    def encode(sentence: Sentence) -> tuple[list[int], list[int]]:
        """The ids, and each word's first piece: the unknown one if the tokenizer drops the word."""
        unknown = tokenizer.unk_token
        words = [word if tokenizer.tokenize(word) else unknown for word in sentence.words]
        pieces = tokenizer(words, is_split_into_words=True)
        return pieces.input_ids, [pieces.word_to_tokens(word).start for word in range(len(words))]

    def logits(batch: list[Sentence]) -> torch.Tensor:
        ids, firsts = zip(*map(encode, batch))
        states = {}
        # Sentences of like length go together, so that little time is spent on padding.
        order = sorted(range(len(batch)), key=lambda row: len(ids[row]))
        for rows in (order[at : at + 8] for at in range(0, len(order), 8)):
            padded = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
            for row, state in zip(rows, body(**padded).last_hidden_state):
                states[row] = state[firsts[row]]
        result: torch.Tensor = head(torch.cat([states[row] for row in range(len(batch))]))
        return result

    layers = nn.ModuleList([body, head])
    groups: list[dict[str, Any]] = [
        {"params": [each for each in layers.parameters() if each.ndim > 1], "weight_decay": 0.01},
        {"params": [each for each in layers.parameters() if each.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, TUNING_RATE, fused=True)
    return Tagger(layers, logits, [optimizer], TUNING_EPOCHS, WARMUP_STEPS, clip_norm=1)


def batches(sentences: list[Sentence]) -> Iterator[list[Sentence]]:
    return (sentences[at : at + BATCH] for at in range(0, len(sentences), BATCH))


def fit(tagger: Tagger, train: list[Sentence], tags: list[str]) -> None:
    steps, warmup = tagger.epochs * math.ceil(len(train) / BATCH), tagger.warmup_steps

    def factor(step: int) -> float:
        return (step + 1) / warmup if step < warmup else (steps - step) / (steps - warmup)

    schedules = [torch.optim.lr_scheduler.LambdaLR(each, factor) for each in tagger.optimizers]
    tagger.layers.train()
    for _ in range(tagger.epochs):
        for batch in batches([train[row] for row in torch.randperm(len(train)).tolist()]):
            tagger.layers.zero_grad()
            labels = torch.tensor([tags.index(tag) for sentence in batch for tag in sentence.tags])
            nn.CrossEntropyLoss()(tagger.logits(batch), labels).backward()
            if tagger.clip_norm:
                nn.utils.clip_grad_norm_(tagger.layers.parameters(), tagger.clip_norm)
            for optimizer, schedule in zip(tagger.optimizers, schedules):
                optimizer.step()
                schedule.step()


def entity_f1(sentences: list[Sentence], predicted: list[list[str]]) -> float:
    return float(f1_score([sentence.tags for sentence in sentences], predicted))


def with_pytorch(train: Path, dev: Path, pretrained: Path | None, seed: int) -> float:
    torch.manual_seed(seed)
    sentences, held_out = read(train), read(dev)
    tags = sorted({tag for sentence in sentences for tag in sentence.tags})
    tagger = transformer(len(tags), pretrained) if pretrained else bilstm(len(tags))
    fit(tagger, sentences, tags)
    tagger.layers.eval()
    with torch.no_grad():
        best = torch.cat([tagger.logits(batch).argmax(dim=1) for batch in batches(held_out)])
    ids = iter(best.tolist())
    return entity_f1(held_out, [[tags[next(ids)] for _ in each.words] for each in held_out])


def with_lockstep(
    trainer: str, work: Path, train: Path, dev: Path, pretrained: Path | None, seed: int
) -> float:
    config = tuning_config(pretrained) if pretrained else BILSTM_CONFIG
    run_dir = work / f"{'pretrained' if pretrained else 'bilstm'}-{seed}"
    common.train(trainer, config, run_dir, f"seed={seed}", f"data.train={train}")
    report = common.evaluate(trainer, run_dir, dev)
    predicted = [line["tags"] for line in common.predict(trainer, run_dir, dev)]
    common.check_metric(report, "entity_f1", entity_f1(read(dev), predicted))
    return float(report["entity_f1"])


def main() -> None:
    parser = common.parser_for(__doc__, ["pytorch"])
    parser.add_argument("--pretrained", type=Path, help="the folder of all-MiniLM-L6-v2")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 1 2 3, or 1 if pretrained")
    args = common.parse(parser)
    seeds = args.seeds or ([1] if args.pretrained else [1, 2, 3])
    task = args.data / "wnut17train.conll", args.data / "emerging.dev.conll", args.pretrained

    common.print_row("entity F1", "mean", *(f"seed {seed}" for seed in seeds))
    if "pytorch" in args.only:
        common.print_seeds("pytorch", [with_pytorch(*task, seed) for seed in seeds])
    if "lockstep" in args.only:
        scores = [with_lockstep(args.trainer, args.work, *task, seed) for seed in seeds]
        common.print_seeds("lockstep", scores)


if __name__ == "__main__":
    main()
