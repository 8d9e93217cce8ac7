#!/usr/bin/env python3
"""Prints how soon a warm start on BANKING77 reaches the accuracy of a cold one.

The old model lacks some of the 77 labels. The warm run starts from it, and gets half the steps of
the cold run, as does a short cold run. All are evaluated equally often on the test rows, and report
their best accuracy.
The folder has train.csv and test.csv.
"""

import random
from pathlib import Path

import common

FILES = ("train.csv", "test.csv")


def config_for(trainer: str, folder: Path) -> str:
    return common.run(trainer, "init", folder / "train.csv", f"data.valid={folder / 'test.csv'}")


def write_old_data(data: Path, folder: Path, seed: int, added: int) -> None:
    labels = sorted({label for _, label in common.read_examples(data / "train.csv")})
    old = set(random.Random(seed).sample(labels, len(labels) - added))
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        examples = common.read_examples(data / name)
        common.write_examples((each for each in examples if each[1] in old), folder / name)


def first_step_at(accuracy: float, run_dir: Path) -> int | str:
    for line in common.json_lines((run_dir / "metrics.jsonl").read_text()):
        if line["split"] == "valid" and line["accuracy"] >= accuracy:
            return int(line["step"])
    return "never"


def compare(trainer: str, data: Path, work: Path, seed: int, added: int, eval_every: int) -> None:
    write_old_data(data, work, seed, added)
    common.train(trainer, config_for(trainer, work), work / "old", f"seed={seed}")

    config = config_for(trainer, data)
    overrides = [f"seed={seed}", f"train.eval_every={eval_every}"]
    cold = common.train(trainer, config, work / "cold", *overrides)
    overrides += [f"train.max_steps={cold['step'] // 2}"]
    short = common.train(trainer, config, work / "short", *overrides)
    overrides += [f"model.init_from={work / 'old/model'}"]
    warm = common.train(trainer, config, work / "warm", *overrides)

    target = cold["metrics"]["accuracy"]
    for name, report in (("cold", cold), ("short", short), ("warm", warm)):
        cells = report["metrics"]["accuracy"], report["step"], first_step_at(target, work / name)
        common.print_row(f"seed {seed}, {name}", *cells)


def main() -> None:
    parser = common.parser_for(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--added", type=int, default=7, help="labels that the old model lacks")
    parser.add_argument("--eval_every", type=int, default=100, help="steps between evaluations")
    args = common.parse(parser)
    common.print_row("", "accuracy", "steps", "at cold's from")
    for seed in args.seeds:
        work = args.work / f"seed-{seed}"
        compare(args.trainer, args.data, work, seed, args.added, args.eval_every)


if __name__ == "__main__":
    main()
