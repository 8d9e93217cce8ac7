#!/usr/bin/env python3
"""Prints the macro F1 of Lockstep and scikit-learn on BANKING77 with most classes made rare.

Ten classes keep all their training rows, and the others ten each. The test rows stay balanced.
The folder has train.csv and test.csv.
"""

import random
from pathlib import Path
from typing import Any

import common
from common import Example
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

WHOLE_CLASSES, RARE_ROWS = 10, 10
PEERS = {
    "logistic": LogisticRegression(C=10, class_weight="balanced", max_iter=1000),
    "svm": LinearSVC(class_weight="balanced", random_state=0),
}


def thin(examples: list[Example], seed: int) -> list[Example]:
    draw = random.Random(seed)
    labels = sorted({label for _, label in examples})
    whole = draw.sample(labels, WHOLE_CLASSES)
    kept = []
    for label in labels:
        rows = [example for example in examples if example[1] == label]
        kept += rows if label in whole else draw.sample(rows, RARE_ROWS)
    return kept


def with_sklearn(classifier: Any, train: Path, test: Path) -> float:
    features = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(features, classifier).fit(*zip(*common.read_examples(train)))
    texts, labels = zip(*common.read_examples(test))
    return float(f1_score(labels, model.predict(texts), average="macro"))


def with_lockstep(trainer: str, train: Path, test: Path) -> float:
    run_dir = train.with_suffix("")
    common.train(trainer, common.run(trainer, "init", train), run_dir)
    return float(common.evaluate(trainer, run_dir, test)["macro_f1"])


def main() -> None:
    parser = common.parser_for(__doc__, list(PEERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = common.parse(parser)
    examples, test = common.read_examples(args.data / "train.csv"), args.data / "test.csv"
    files = [args.work / f"thinned-{seed}.csv" for seed in args.seeds]
    for seed, file in zip(args.seeds, files):
        common.write_examples(thin(examples, seed), file)

    common.print_row("macro F1", "mean", *(f"seed {seed}" for seed in args.seeds))
    for side in args.only:
        if side == "lockstep":
            scores = [with_lockstep(args.trainer, file, test) for file in files]
        else:
            scores = [with_sklearn(PEERS[side], file, test) for file in files]
        common.print_seeds(side, scores)


if __name__ == "__main__":
    main()
