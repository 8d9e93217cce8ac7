#!/usr/bin/env python3
"""Times a resume on a data file, and on ten times as much. Exits 1 if that takes over 10% longer.

A resume is a whole `trainer` process that loads a checkpoint, takes ten steps, saves and stops.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

STEPS = 10
MOST_RATIO = 1.1
STOPPED = 75
CONFIG = """
data {
  train: "rows.csv"
  valid_fraction: 0.1
  feature { name: "text" text { tokenizer: WHITESPACE buckets: 65536 } }
}
model { layer { embedding { dim: 32 } } layer { sequence_pool {} } layer { linear {} } }
optimizer { adam {} learning_rate: 0.001 }
train { batch_size: 64 }
"""


def write_rows(path: Path, megabytes: int) -> None:
    """Copies of one megabyte of rows. Each copy has a word of its own, so no row repeats."""
    rng = random.Random(1)
    rows = (
        " ".join(f"word{rng.randrange(10**5):05}" for _ in range(18))
        + f" copy#####,class{i % 10}\n"
        for i in range(5_000)
    )
    block = "".join(rows).encode()
    with path.open("wb") as file:
        file.write(b"text,label\n")
        for copy in range(megabytes):
            file.write(block.replace(b"#####", b"%05d" % copy))


def usage() -> tuple[int, int]:
    """Bytes read and page faults so far, with those of the children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    bytes_read = int(Path("/proc/self/io").read_text().split()[1])
    return bytes_read, children.ru_minflt + children.ru_majflt


@dataclass
class Run:
    trainer: Path
    folder: Path
    step: int = 0
    # Seconds, bytes read and page faults, for each resume.
    samples: list[tuple[float, int, int]] = field(default_factory=list)

    def advance(self) -> tuple[float, int, int]:
        self.step += STEPS
        flags = ["--config=job.pbtxt", "--run_dir=run", f"--stop_at_step={self.step}"]
        before, start = usage(), time.perf_counter()
        result = subprocess.run(
            [self.trainer, *flags], cwd=self.folder, capture_output=True, text=True, check=False
        )
        seconds, after = time.perf_counter() - start, usage()
        if result.returncode != STOPPED:
            sys.exit(f"trainer exited with {result.returncode}:\n{result.stderr}")
        return seconds, after[0] - before[0], after[1] - before[1]

    def median(self, column: int) -> float:
        return statistics.median(sample[column] for sample in self.samples)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, default=Path("build/bin/trainer"))
    parser.add_argument("--megabytes", type=int, default=200, help="of the smaller file")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--scratch", type=Path, help="a folder with room for 18 times --megabytes")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        runs = {
            size: Run(options.trainer.resolve(), Path(scratch, str(size)))
            for size in (options.megabytes, 10 * options.megabytes)
        }
        for size, run in runs.items():
            run.folder.mkdir()
            (run.folder / "job.pbtxt").write_text(CONFIG)
            write_rows(run.folder / "rows.csv", size)
            print(f"{size:6} MB: first start {run.advance()[0]:.1f} s", flush=True)
        # Otherwise the saves would wait for the new files to reach the disk.
        subprocess.run(["sync", "--file-system", scratch], check=True)
        for _ in range(options.rounds):
            for run in runs.values():
                run.samples.append(run.advance())

    for size, run in runs.items():
        print(
            f"{size:6} MB: resume {1000 * run.median(0):.0f} ms, "
            f"{run.median(1) / 1e6:.2f} MB read, {run.median(2):.0f} page faults"
        )
    small, large = (run.median(0) for run in runs.values())
    print(f"ratio {large / small:.3f}, and the target is at most {MOST_RATIO}")
    return 0 if large <= MOST_RATIO * small else 1


if __name__ == "__main__":
    sys.exit(main())
