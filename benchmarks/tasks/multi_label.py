#!/usr/bin/env python3
"""Prints the F1 of Lockstep, fastText and logistic regression on GoEmotions' test rows.

Each peer's settings and thresholds are chosen on the development rows: for micro F1 in one line of
the table, and for macro F1 in another. The folder has train.tsv, dev.tsv and test.tsv.
"""

import argparse
import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import common
import fasttext
import numpy as np
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

LABELS = 28
AVERAGES = ("micro", "macro")
THRESHOLDS = np.arange(1, 100) / 100
TOKEN = r"\w+(?:['’]\w+)*|[^\w\s]"  # Punctuation and emoji tell much about an emotion.
FASTTEXT_SETTINGS = [
    {"epoch": 5, "lr": 0.2, "wordNgrams": 1},
    {"epoch": 15, "lr": 0.1, "wordNgrams": 1},
    {"epoch": 5, "lr": 0.5, "wordNgrams": 2},
    {"epoch": 10, "lr": 0.2, "wordNgrams": 2},
    {"epoch": 15, "lr": 0.3, "wordNgrams": 2, "minn": 3, "maxn": 5},
]
LOGISTIC_SETTINGS = [
    {"C": 1, "l1_ratio": 0},
    {"C": 3, "l1_ratio": 0},
    {"C": 1, "l1_ratio": 1},
    {"C": 2, "l1_ratio": 1},
    {"C": 4, "l1_ratio": 1},
]


@dataclass
class Split:
    texts: list[str]
    labels: np.ndarray  # [rows, LABELS] of bool.


@dataclass
class Trial:
    settings: str
    dev: np.ndarray  # [rows, LABELS] of probabilities.
    test: np.ndarray


def indicators(rows: Iterable[list[str]]) -> np.ndarray:
    return np.array([[str(label) in row for label in range(LABELS)] for row in rows])


def read(path: Path) -> Split:
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter="\t"))
    return Split([row[0] for row in rows], indicators(row[1].split(",") for row in rows))


def f1(labels: np.ndarray, predicted: np.ndarray, average: str) -> float:
    return float(f1_score(labels, predicted, average=average, zero_division=0))


def fasttext_trials(train: Split, dev: Split, test: Split, work: Path) -> Iterator[Trial]:
    def words(text: str) -> str:
        return " ".join(re.findall(TOKEN, text.lower()))

    def probabilities(split: Split) -> np.ndarray:
        # Under NumPy 2, fastText 0.9.2's `predict` gives every label the first one's probability.
        vectors = np.array([model.get_sentence_vector(words(text)) for text in split.texts])
        rows = [model.labels.index(f"__label__{label}") for label in range(LABELS)]
        return np.array(expit(vectors @ model.get_output_matrix()[rows].T))

    path = work / "fasttext.txt"
    with path.open("w", encoding="utf-8") as file:
        for text, labels in zip(train.texts, train.labels):
            print(*(f"__label__{label}" for label in labels.nonzero()[0]), words(text), file=file)
    for settings in FASTTEXT_SETTINGS:
        model = fasttext.train_supervised(
            str(path), loss="ova", dim=64, minCount=2, thread=1, verbose=0, **settings
        )
        yield Trial(str(settings), probabilities(dev), probabilities(test))


def logistic_trials(train: Split, dev: Split, test: Split) -> Iterator[Trial]:
    tfidf = TfidfVectorizer(token_pattern=TOKEN, ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    features = tfidf.fit_transform(train.texts)
    held_out = [tfidf.transform(split.texts) for split in (dev, test)]
    for settings in LOGISTIC_SETTINGS:
        classifier = LogisticRegression(solver="liblinear", random_state=0, **settings)
        model = OneVsRestClassifier(classifier).fit(features, train.labels)
        yield Trial(str(settings), *map(model.predict_proba, held_out))


def thresholds_for(labels: np.ndarray, probabilities: np.ndarray, average: str) -> np.ndarray:
    """One threshold for all labels, or one for each, whichever scores higher on these rows."""
    predicted = probabilities >= THRESHOLDS[:, None, None]
    hits = (predicted & labels).sum(axis=1)  # [thresholds, LABELS]
    sizes = predicted.sum(axis=1) + labels.sum(axis=0)
    halves = hits / sizes  # Half of each label's F1.
    overall = hits.sum(axis=1) / sizes.sum(axis=1) if average == "micro" else halves.mean(axis=1)
    one, each = THRESHOLDS[[overall.argmax()]], THRESHOLDS[halves.argmax(axis=0)]
    better = f1(labels, probabilities >= each, average) > f1(labels, probabilities >= one, average)
    return np.array(each if better else one)


def print_best(name: str, trials: list[Trial], dev: Split, test: Split) -> None:
    for average in AVERAGES:
        cuts = [thresholds_for(dev.labels, trial.dev, average) for trial in trials]
        on_dev = [f1(dev.labels, trial.dev >= cut, average) for trial, cut in zip(trials, cuts)]
        best = on_dev.index(max(on_dev))
        trial, cut = trials[best], cuts[best]
        common.print_row(
            f"{name}, for {average} F1",
            *(f1(test.labels, trial.test >= cut, each) for each in AVERAGES),
            float(test.labels[np.arange(len(test.texts)), trial.test.argmax(axis=1)].mean()),
            f" {trial.settings}, threshold {cut[0] if len(cut) == 1 else 'by label'}",
        )


def print_lockstep(args: argparse.Namespace, test: Split) -> None:
    init = [args.data / "train.tsv", f"data.valid={args.data / 'dev.tsv'}"]
    init += ["--pretrained", args.pretrained] if args.pretrained else []
    name = "lockstep-pretrained" if args.pretrained else "lockstep"
    run_dir, rows = args.work / name, args.data / "test.tsv"
    common.train(args.trainer, common.run(args.trainer, "init", *init), run_dir, *args.overrides)
    report = common.evaluate(args.trainer, run_dir, rows)
    common.print_row(name, report["micro_f1"], report["macro_f1"], report["precision_at_1"])
    predicted = indicators(line["labels"] for line in common.predict(args.trainer, run_dir, rows))
    for average in AVERAGES:
        common.check_metric(report, f"{average}_f1", f1(test.labels, predicted, average))


def main() -> None:
    parser = common.parser_for(__doc__, ["fasttext", "logistic"])
    parser.add_argument("--pretrained", type=Path, help="a model folder for Lockstep to fine-tune")
    parser.add_argument("--overrides", nargs="+", default=[], help="such as train.epochs=1")
    args = common.parse(parser)
    train, dev, test = (read(args.data / f"{name}.tsv") for name in ("train", "dev", "test"))

    common.print_row("", "micro F1", "macro F1", "precision at 1")
    if "fasttext" in args.only:
        print_best("fasttext", list(fasttext_trials(train, dev, test, args.work)), dev, test)
    if "logistic" in args.only:
        print_best("logistic", list(logistic_trials(train, dev, test)), dev, test)
    if "lockstep" in args.only:
        print_lockstep(args, test)


if __name__ == "__main__":
    main()
