#!/usr/bin/env python3
"""Trains one click model with Lockstep and with PyTorch, and prints the AUC of each.

Usage: click_auc.py TRAINER [SEED ...]

The clicks are drawn from a known probability, so the AUC of that is the best that a model can do.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

SLOTS, IDS, NUMBERS = 8, 2000, 4
TRAIN_ROWS, VALID_ROWS = 200_000, 50_000
DIM, UNITS, BATCH, EPOCHS, RATE = 16, 64, 512, 2, 0.02
LONGEST = 3

CONFIG = f"""
data {{
  format: SLOTS
  label: "click"
  feature {{ name: "ids" ids {{ columns: {[f"s{i}" for i in range(SLOTS)]} buckets: 1048576 }} }}
  feature {{ name: "dense" numbers {{ size: {NUMBERS} }} }}
}}
model {{
  layer {{ input: "ids" embedding {{ dim: {DIM} }} }}
  layer {{ sequence_pool {{ pooltype: SUM }} }}
  layer {{ name: "pooled" flatten {{}} }}
  layer {{ input: ["pooled", "dense"] concat {{}} }}
  layer {{ linear {{ units: {UNITS} activation: RELU }} }}
  layer {{ linear {{}} }}
  loss: BINARY_CROSS_ENTROPY
}}
optimizer {{ adagrad {{}} learning_rate: {RATE} }}
train {{ epochs: {EPOCHS} batch_size: {BATCH} mode: STATIC best_metric: "last" }}
"""


@dataclass
class Clicks:
    ids: np.ndarray  # [rows, SLOTS, LONGEST]; 0 where a slot has fewer.
    dense: np.ndarray
    logits: np.ndarray
    labels: np.ndarray


def draw(random: np.random.Generator, effects: np.ndarray, rows: int) -> Clicks:
    """Log-uniform ids with an effect each, a product of two slots, and one of two numbers."""
    shape = (rows, SLOTS, LONGEST)
    ids = np.exp(random.uniform(0, np.log(IDS), shape)).astype(np.int64)
    ids[np.arange(LONGEST) >= random.integers(0, LONGEST + 1, (rows, SLOTS, 1))] = 0
    dense = random.normal(size=(rows, NUMBERS)).round(3).astype(np.float32)
    slots = effects[np.arange(SLOTS)[:, None], ids].sum(axis=2)
    logits = slots.sum(axis=1) + 2 * slots[:, 0] * slots[:, 1]
    logits += 0.5 * dense[:, 0] + 0.5 * dense[:, 1] * dense[:, 2] - 1.5
    return Clicks(ids, dense, logits, random.random(rows) < 1 / (1 + np.exp(-logits)))


def write_slots(clicks: Clicks, path: Path) -> None:
    with path.open("w") as file:
        for label, dense, ids in zip(clicks.labels, clicks.dense.tolist(), clicks.ids.tolist()):
            pairs = [f"click:{label:d}"] + [f"dense:{number:.3f}" for number in dense]
            pairs += [f"s{slot}:{id_}" for slot in range(SLOTS) for id_ in ids[slot] if id_]
            file.write(" ".join(pairs) + "\n")


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    negatives = np.sort(scores[~labels])
    below = [np.searchsorted(negatives, scores[labels], side) for side in ("left", "right")]
    return float(np.mean(below) / len(negatives))


def with_pytorch(train: Clicks, valid: Clicks, seed: int) -> float:
    torch.manual_seed(seed)
    table = torch.nn.EmbeddingBag(SLOTS * IDS, DIM, mode="sum", padding_idx=0)
    torch.nn.init.uniform_(table.weight, -1 / DIM, 1 / DIM)
    head = torch.nn.Sequential(
        torch.nn.Linear(SLOTS * DIM + NUMBERS, UNITS), torch.nn.ReLU(), torch.nn.Linear(UNITS, 1)
    )

    def logits_of(clicks: Clicks, rows: np.ndarray) -> torch.Tensor:
        ids = clicks.ids[rows]
        ids = np.where(ids > 0, ids + IDS * np.arange(SLOTS)[:, None], 0)
        pooled = table(torch.from_numpy(ids).view(-1, LONGEST)).view(len(rows), -1)
        return head(torch.cat([pooled, torch.from_numpy(clicks.dense[rows])], dim=1))[:, 0]

    optimizer = torch.optim.Adagrad([table.weight, *head.parameters()], lr=RATE)
    for _ in range(EPOCHS):
        for rows in torch.randperm(TRAIN_ROWS).split(BATCH):
            optimizer.zero_grad()
            labels = torch.from_numpy(train.labels[rows.numpy()]).float()
            torch.nn.BCEWithLogitsLoss()(logits_of(train, rows.numpy()), labels).backward()
            optimizer.step()
    return auc(logits_of(valid, np.arange(VALID_ROWS)).detach().numpy(), valid.labels)


def with_lockstep(trainer: str, folder: Path, seed: int) -> float:
    command = [trainer, f"--config={folder}/job.pbtxt", f"--run_dir={folder}/{seed}", f"seed={seed}"]
    command += [f"data.{split}={folder}/{split}.txt" for split in ("train", "valid")]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return float(json.loads(result.stdout)["metrics"]["auc"])


def main(trainer: str, seeds: list[int]) -> None:
    random = np.random.default_rng(0)
    effects = random.normal(0, 0.35, (SLOTS, IDS))
    effects[:, 0] = 0
    train, valid = draw(random, effects, TRAIN_ROWS), draw(random, effects, VALID_ROWS)
    print(f"the true probability: {auc(valid.logits, valid.labels):.4f}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.pbtxt").write_text(CONFIG)
        write_slots(train, folder / "train.txt")
        write_slots(valid, folder / "valid.txt")
        for seed in seeds:
            ours, theirs = with_lockstep(trainer, folder, seed), with_pytorch(train, valid, seed)
            print(f"seed {seed}: Lockstep {ours:.4f}, PyTorch {theirs:.4f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], [int(seed) for seed in sys.argv[2:]] or [1])
