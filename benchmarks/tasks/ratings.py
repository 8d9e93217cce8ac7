#!/usr/bin/env python3
"""Prints the RMSE of configs/two_tower.pbtxt on MovieLens, and of the same recipe in PyTorch.

Every tenth row is for validation, which chooses the best epoch, and the row after it for the test.
The folder has ratings.csv.
"""

import csv
from pathlib import Path

import common
import torch
from torch import Tensor, nn

CONFIG = Path(__file__).resolve().parents[2] / "configs/two_tower.pbtxt"
DIM, DROPOUT, RATE, EPOCHS, BATCH = 32, 0.5, 0.05, 20, 256
Rows = list[list[str]]


class TwoTowers(nn.Module):  # type: ignore[misc]
    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, DIM, sparse=True) for rows in (users, items))
        for table in self.tables:
            nn.init.uniform_(table.weight, -1 / DIM, 1 / DIM)
        self.dropout = nn.Dropout(DROPOUT)
        self.output = nn.Linear(1 + 2 * DIM, 1)

    def forward(self, ids: Tensor) -> Tensor:
        user, item = (self.dropout(table(each)) for table, each in zip(self.tables, ids.T))
        match = (user * item).sum(1, keepdim=True)
        return self.output(torch.cat([match, user, item], 1))[:, 0]


def with_pytorch(splits: dict[str, Rows], seed: int) -> float:
    torch.manual_seed(seed)
    torch.sparse.check_sparse_tensor_invariants.disable()
    # 0 stands for a value that training lacks.
    users, items = (
        {value: id for id, value in enumerate(sorted({row[i] for row in splits["train"]}), 1)}
        for i in (0, 1)
    )
    ids = {
        name: torch.tensor([(users.get(row[0], 0), items.get(row[1], 0)) for row in rows])
        for name, rows in splits.items()
    }
    labels = {name: torch.tensor([float(row[2]) for row in rows]) for name, rows in splits.items()}
    mean, deviation = labels["train"].mean(), labels["train"].std()
    model = TwoTowers(len(users) + 1, len(items) + 1)
    optimizer = torch.optim.Adagrad(model.parameters(), RATE)

    def loss_of(name: str, rows: Tensor | slice) -> Tensor:
        return nn.functional.mse_loss(model(ids[name][rows]), (labels[name][rows] - mean) / deviation)

    scores = []
    for _ in range(EPOCHS):
        model.train()
        for batch in torch.randperm(len(labels["train"])).split(BATCH):
            loss_of("train", batch).backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            model.eval()
            scores.append([loss_of(name, slice(None)).item() for name in ("valid", "test")])
    return float(deviation * min(scores)[1] ** 0.5)


def with_lockstep(trainer: str, work: Path, seed: int) -> float:
    files = [f"data.{name}={work / name}.csv" for name in ("train", "valid")]
    config = CONFIG.read_text(encoding="utf-8")
    common.train(trainer, config, work / "run", *files, "data.valid_fraction=", f"seed={seed}")
    return float(common.evaluate(trainer, work / "run", work / "test.csv")["rmse"])


def main() -> None:
    parser = common.parser_for(__doc__, ["pytorch"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = common.parse(parser)
    with (args.data / "ratings.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    train = [row for i, row in enumerate(rows) if i % 10 > 1]
    splits = {"train": train, "valid": rows[::10], "test": rows[1::10]}
    for name, chosen in splits.items():
        with (args.work / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *chosen])

    common.print_row("test RMSE", "mean", *(f"seed {seed}" for seed in args.seeds))
    for side in args.only:
        if side == "lockstep":
            scores = [with_lockstep(args.trainer, args.work, seed) for seed in args.seeds]
        else:
            scores = [with_pytorch(splits, seed) for seed in args.seeds]
        common.print_seeds(side, scores)


if __name__ == "__main__":
    main()
