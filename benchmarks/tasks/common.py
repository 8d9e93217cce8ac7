"""What the scripts in this folder share: their flags, the trainer's commands, files and tables."""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Example = tuple[str, str]  # A text and its label.


def parser_for(description: str | None, peers: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sides = [*peers, "lockstep"]
    parser.add_argument("data", type=Path, help="the data set's folder")
    parser.add_argument("--trainer", default="trainer", help="the program of Lockstep's side")
    parser.add_argument("--work", type=Path, required=True, help="a folder for files and runs")
    parser.add_argument("--only", nargs="+", choices=sides, default=sides, help="the sides to run")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Also makes the work folder, and finds a missing trainer before the peers take minutes."""
    args = parser.parse_args()
    if "lockstep" in args.only and not shutil.which(args.trainer):
        parser.error(f"cannot run {args.trainer}: give --trainer, or choose sides with --only")
    args.work.mkdir(parents=True, exist_ok=True)
    return args


def run(trainer: str, *arguments: str | Path) -> str:
    """Returns the trainer's stdout. Its messages pass through, and its failure ends the script."""
    command = [trainer, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    if result.returncode:
        sys.exit(f"exit code {result.returncode} from: {' '.join(command)}")
    return result.stdout


def json_lines(text: str) -> list[Json]:
    return [json.loads(line) for line in text.split("\n") if line]


def train(trainer: str, config: str, run_dir: Path, *overrides: str) -> Json:
    """Returns the final report. Removes an earlier run in `run_dir`, which would be resumed."""
    if (run_dir / "status.json").exists():
        shutil.rmtree(run_dir)
    job = run_dir.with_name(f"{run_dir.name}.pbtxt")
    job.write_text(config, encoding="utf-8")
    return json_lines(run(trainer, "--config", job, "--run_dir", run_dir, *overrides))[-1]


def evaluate(trainer: str, run_dir: Path, rows: Path) -> Json:
    report: Json = json.loads(run(trainer, "eval", "--model", run_dir / "model", "--input", rows))
    return report


def predict(trainer: str, run_dir: Path, rows: Path) -> list[Json]:
    return json_lines(run(trainer, "predict", "--model", run_dir / "model", "--input", rows))


def check_metric(report: Json, name: str, expected: float) -> None:
    """Ends the script unless `trainer eval` gave the value that a reference library computes."""
    if abs(report[name] - expected) > 1e-5:
        sys.exit(f"eval gives {name} {report[name]}, but the predictions score {expected}")


def read_examples(path: Path) -> list[Example]:
    with path.open(newline="", encoding="utf-8") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def write_examples(examples: Iterable[Example], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "category"), *examples])


def print_row(name: str, *cells: object) -> None:
    """Prints one line of a table at once, since the next may take minutes."""
    texts = [f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"{name:<28}", *(f"{text:>14}" for text in texts), flush=True)


def print_seeds(name: str, scores: Sequence[float]) -> None:
    print_row(name, sum(scores) / len(scores), *scores)
