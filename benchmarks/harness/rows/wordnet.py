"""From WordNet's text to a model on disk with an accuracy of 0.765, against fastText."""

import csv
import json
import random
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from ..bench import ROOT, Bench, say
from ..results import Measurement, Measurements
from ..run import BenchmarkError
from ..units import duration, size

ACCURACY = 0.765


def _our_recipe(dim: int, buckets: int, rate: float) -> str:
    return (
        f"model.layer[0].embedding.dim={dim} data.feature[0].text.buckets={buckets} "
        f"optimizer.learning_rate={rate}"
    )


# Each side's cheapest settings near the accuracy, from a search over width, buckets, epochs, rate,
# and the side's own options. All are tried, and the fastest that reaches it is timed.
_OUR_SETTINGS = (
    "train.mode=STATIC train.epochs=1 optimizer.adagrad={} "
    "optimizer.schedule.constant={} model.layer[1].sequence_pool.pooltype=SQRT"
)
_OUR_RECIPES = (
    _our_recipe(dim=24, buckets=250_000, rate=0.2),
    _our_recipe(dim=32, buckets=250_000, rate=0.18),
    _our_recipe(dim=24, buckets=500_000, rate=0.2),
    _our_recipe(dim=32, buckets=500_000, rate=0.15),
)
_FASTTEXT_SETTINGS = "-wordNgrams 2"
_FASTTEXT_RECIPES = (
    "-dim 16 -bucket 500000 -epoch 2 -lr 1.5 -minCount 2",
    "-dim 24 -bucket 200000 -epoch 2 -lr 1.2 -minCount 3",
    "-dim 24 -bucket 500000 -epoch 2 -lr 1.2 -minCount 3",
    "-dim 16 -bucket 500000 -epoch 3 -lr 1 -minCount 2",
)


@dataclass
class Outcome:
    seconds: float
    accuracy: float
    bytes_written: int


# Takes a recipe and a seed.
Trainer = Callable[[str, int], Outcome]


def measure(bench: Bench) -> Measurements:
    if not shutil.which("fasttext"):
        raise BenchmarkError("fasttext is missing; on Debian, install the package of that name")
    data = bench.new_path()
    subprocess.run([ROOT / "scripts/prepare_wordnet.sh", data], check=True)
    for split in ("train", "valid"):
        _convert_for_fasttext(data / f"{split}.csv", data / f"{split}.txt")

    train_ours, train_peer = partial(_ours, bench, data), partial(_fasttext, bench, data)
    our_recipe = _fastest_to_accuracy(bench, train_ours, _OUR_RECIPES)
    peer_recipe = _fastest_to_accuracy(bench, train_peer, _FASTTEXT_RECIPES)
    rounds = [
        (train_ours(our_recipe, seed), train_peer(peer_recipe, seed)) for seed in _seeds(bench)
    ]
    ours, peer = zip(*rounds)
    notes = [
        f"Ours is configs/wordnet.pbtxt with `{_OUR_SETTINGS} {our_recipe}`: {_summary(ours)}. "
        "That includes tokenizing the CSV files, the evaluation, and syncing a checkpoint and the "
        "model.",
        f"fastText has `{_FASTTEXT_SETTINGS} {peer_recipe}`: {_summary(peer)}. Its input is "
        "tokenized and shuffled beforehand, its evaluation is not timed, and it does not sync.",
    ]
    our_times, peer_times = ([outcome.seconds for outcome in side] for side in (ours, peer))
    return {"wordnet": Measurement(our_times, peer_times, "fastText", notes)}


def _seeds(bench: Bench) -> range:
    return range(1, bench.rounds + 1)


def _fastest_to_accuracy(bench: Bench, train: Trainer, recipes: Sequence[str]) -> str:
    """The fastest recipe whose median over the seeds reaches the accuracy."""
    for recipe in sorted(recipes, key=lambda recipe: train(recipe, 0).seconds):
        outcomes = [train(recipe, seed) for seed in _seeds(bench)]
        say(f"  {recipe}: {_summary(outcomes)}")
        if median(outcome.accuracy for outcome in outcomes) >= ACCURACY:
            return recipe
    raise BenchmarkError(f"none of these reaches an accuracy of {ACCURACY}: {recipes}")


def _summary(outcomes: Sequence[Outcome]) -> str:
    accuracies = [outcome.accuracy for outcome in outcomes]
    return (
        f"accuracy {median(accuracies):.4f} ({min(accuracies):.4f} to {max(accuracies):.4f}) in "
        f"{duration(median(outcome.seconds for outcome in outcomes))}, "
        f"{size(outcomes[0].bytes_written)} written"
    )


def _ours(bench: Bench, data: Path, recipe: str, seed: int) -> Outcome:
    overrides = [f"data.{split}={data}/{split}.csv" for split in ("train", "valid")]
    overrides.append("data.group_copies=false")  # Both sides are scored on the whole file.
    overrides += [*_OUR_SETTINGS.split(), *recipe.split(), f"seed={seed}"]
    with bench.start_ours(ROOT / "configs/wordnet.pbtxt", *overrides) as run:
        run.wait_for_exit()
        seconds = time.perf_counter() - run.started_at
    accuracy = json.loads((run.folder / "status.json").read_text())["metrics"]["accuracy"]
    return Outcome(seconds, accuracy, _weigh_and_remove(run.folder))


def _fasttext(bench: Bench, data: Path, recipe: str, seed: int) -> Outcome:
    folder = bench.new_path()
    folder.mkdir()
    options = f"{_FASTTEXT_SETTINGS} {recipe} -seed {seed} -thread {bench.threads} -verbose 0"
    files = ["-input", f"{data}/train.txt", "-output", f"{folder}/model"]
    began = time.perf_counter()
    subprocess.run(["fasttext", "supervised", *files, *options.split()], check=True)
    seconds = time.perf_counter() - began

    # `fasttext test` prints only three digits.
    valid = data / "valid.txt"
    command = ["fasttext", "predict", f"{folder}/model.bin", str(valid)]
    predictions = subprocess.check_output(command, text=True).split()
    labels = [line.split()[0] for line in valid.read_text().splitlines()]
    accuracy = sum(map(str.__eq__, predictions, labels)) / len(labels)
    return Outcome(seconds, accuracy, _weigh_and_remove(folder))


def _convert_for_fasttext(source: Path, target: Path) -> None:
    """Tokenizes as `trainer` does, and shuffles, because fastText reads in the file's order."""
    with source.open(newline="") as file:
        lines = [
            " ".join([f"__label__{category}", *re.findall(r"[^\W_]+|\S", gloss.lower())]) + "\n"
            for category, gloss in list(csv.reader(file))[1:]
        ]
    random.Random(0).shuffle(lines)
    target.write_text("".join(lines))


def _weigh_and_remove(folder: Path) -> int:
    sizes = {
        path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()
    }
    shutil.rmtree(folder)
    return sum(sizes.values())
