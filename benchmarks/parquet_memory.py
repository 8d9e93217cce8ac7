#!/usr/bin/env python3
"""Measures peak memory on a Parquet file, and on ten times as much. Exits 1 if it grows by 20%.

Each file is one row group, which is the hardest case. Memory is private memory, RssAnon, which leaves
out the pages of the cache's files that training maps. It needs pyarrow.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet

MOST_RATIO = 1.2
CONFIG = """
data {
  train: "rows.parquet"
  feature { name: "text" text { tokenizer: WHITESPACE buckets: 65536 } }
}
model { layer { embedding { dim: 8 } } layer { sequence_pool {} } layer { linear {} } }
optimizer { adam {} learning_rate: 0.001 }
train { batch_size: 64 max_steps: 100 }
"""
COMMANDS = {
    "init": ["init", "rows.parquet"],
    "prepare and train": ["--config=job.pbtxt", "--run_dir=run", "--device=cpu"],
    "predict": ["predict", "--model=run", "--input=rows.parquet", "--device=cpu"],
}


def write_rows(path: Path, rows: int) -> None:
    rng = random.Random(1)
    words = [f"word{i:05}" for i in range(10**5)]
    table = pyarrow.table(
        {
            "text": [" ".join(rng.choices(words, k=18)) for _ in range(rows)],
            "label": [f"class{i % 10}" for i in range(rows)],
        }
    )
    pyarrow.parquet.write_table(table, path, row_group_size=rows)


def peak_megabytes(command: list[str], folder: Path) -> float:
    peak = 0
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.005)
        if child.returncode != 0:
            log.seek(0)
            sys.exit(log.read().decode())
    return peak * 1024 / 1e6


def measure(trainer: Path, rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "rows.parquet", rows)
        (folder / "job.pbtxt").write_text(CONFIG)
        figures = {"file": (folder / "rows.parquet").stat().st_size / 1e6}
        for title, words in COMMANDS.items():
            figures[title] = peak_megabytes([str(trainer), *words], folder)
        return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, default=Path("build/bin/trainer"))
    parser.add_argument("--rows", type=int, default=500_000, help="of the smaller file")
    options = parser.parse_args()
    small, large = (measure(options.trainer.resolve(), options.rows * n) for n in (1, 10))
    print(f"| MB | {options.rows:,} rows | {10 * options.rows:,} rows |\n|---|---|---|")
    for title in small:
        print(f"| {title} | {small[title]:.0f} | {large[title]:.0f} |")
    return int(any(large[title] > MOST_RATIO * small[title] for title in COMMANDS))


if __name__ == "__main__":
    sys.exit(main())
