#!/usr/bin/env python3
"""Measures `train.shard: TABLES`. See README.md.

  steps     a step with sharding against one without
  torchrec  a step of two sharded ranks against TorchRec's, on the CPU
  traffic   the bytes that a rank sends in a step, on 4 and on 16 ranks
  memory    each rank's peak memory, with 1 GB of state on 4 ranks
  capped    a table of 8 GB on 4 ranks that may each map 3 GB
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from harness.bench import ROOT, Bench, say
from harness.peer.job import Job
from harness.peer.variants import Variant
from harness.rows.loss_check import compare_losses, export_initial_weights
from harness.run import STOPPED_ON_REQUEST, BenchmarkError, Run, interleave
from harness.units import duration, figure, size
from harness.workloads import BAG, SLOTS

SHARD = "train.shard=TABLES"
NO_SHARD = "train.shard=NONE"
# Runs a command, and writes its peak resident memory in kB to a file of its own in a folder.
PEAK = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(f"{sys.argv[1]}/{os.getpid()}", "w").write(str(usage.ru_maxrss))
sys.exit(os.waitstatus_to_exitcode(status))
"""
LARGE_JOB = """
data {{
  train: "{folder}/train.csv" valid: "{folder}/valid.csv"
  feature {{ name: "ids" ids {{ separator: " " buckets: {rows} }} }}
}}
model {{
  layer {{ embedding {{ dim: 64 }} }} layer {{ sequence_pool {{}} }} layer {{ linear {{}} }}
  loss: BINARY_CROSS_ENTROPY
}}
optimizer {{ {optimizer} }}
train {{ batch_size: 1024 lanes: 4 max_steps: 400 eval_every: 100 shard: TABLES mode: STATIC }}
checkpoint {{ every_steps: 90 keep: 1 }}
"""


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_times(name: str, ours: Sequence[float], other: Sequence[float]) -> None:
    ratios = [theirs / mine for mine, theirs in zip(ours, other)]
    print_row(
        name,
        duration(median(ours)),
        duration(median(other)),
        f"{figure(median(ratios))}x",
        f"{figure(min(ratios))} to {figure(max(ratios))}",
    )


def warm(bench: Bench, runs: ExitStack, run: Run) -> Run:
    runs.enter_context(run).warm_up(bench.seconds)
    return run


def measure_steps(bench: Bench) -> None:
    """On a GPU there is one rank, so the figure is what sharding costs before any traffic."""
    ranks = 2 if bench.device == "cpu" else None
    print_row("step", "sharded", "not sharded", "ratio", "over the rounds")
    for workload in (SLOTS, BAG):
        config = bench.dataset(workload).config
        job = [f"train.batch_size={(ranks or 1) * workload.batch_size}"]
        job.append(f"train.log_every={bench.log_every(workload)}")
        with ExitStack() as runs:
            both = [
                warm(bench, runs, bench.start_ours(config, *job, shard, ranks=ranks))
                for shard in (SHARD, NO_SHARD)
            ]
            print_times(workload.name, *interleave(both, bench.rounds, bench.seconds))


def start_torchrec(bench: Bench, job: Job, sharding_type: str) -> Run:
    path = job.save(bench.new_path())
    return bench.start_peer("sharded", path, sharding_type, ranks=2, variables=job.variant.variables)


def check_torchrec_losses(bench: Bench, variant: Variant, sharding_type: str) -> str:
    """Two batches, one for each of its ranks, are all the data and one step of ours."""
    workload = replace(SLOTS, dropout=0, batches=2, learning_rate=2.0)
    dataset = bench.dataset(workload)
    whole = f"batch_size: {2 * workload.batch_size} shard: TABLES"
    text = dataset.config.read_text().replace(f"batch_size: {workload.batch_size}", whole)
    dataset.config.write_text(text)
    weights = export_initial_weights(bench, dataset.config) / "model.safetensors"
    job = Job(dataset, variant, "cpu", "fp32", 1, weights)
    return compare_losses(
        bench, dataset.config, lambda _: start_torchrec(bench, job, sharding_type), variant, 8
    )


def measure_torchrec(bench: Bench) -> None:
    dataset = bench.dataset(SLOTS)
    times: dict[tuple[Variant, str], float] = {}
    for sharding_type in ("table_wise", "column_wise", "row_wise"):
        for onednn_linear in (False, True):
            variant = Variant(onednn_linear=onednn_linear, tuned_malloc=True)
            job = Job(dataset, variant, "cpu", "fp32", 1)
            run = start_torchrec(bench, job, sharding_type)
            try:
                with run:
                    run.warm_up(bench.seconds)
                    times[variant, sharding_type] = run.seconds_per_step(2 * bench.seconds)
            except BenchmarkError:
                causes = [line for line in run.output().splitlines() if "Error: " in line]
                say(f"{sharding_type} does not run: {causes[:1]}")
                break
            say(f"{sharding_type}, {variant}: {duration(times[variant, sharding_type])}")
    if not times:
        raise BenchmarkError("TorchRec ran in none of its set-ups")
    variant, sharding_type = min(times, key=times.__getitem__)
    say(check_torchrec_losses(bench, variant, sharding_type))
    doubled = f"train.batch_size={2 * SLOTS.batch_size}"
    job = Job(dataset, variant, "cpu", "fp32", SLOTS.log_every)
    with ExitStack() as runs:
        ours = warm(bench, runs, bench.start_ours(dataset.config, doubled, SHARD, ranks=2))
        peer = warm(bench, runs, start_torchrec(bench, job, sharding_type))
        print_row("step", "sharded", f"TorchRec, {sharding_type}", "ratio", "over the rounds")
        print_times(SLOTS.name, *interleave([ours, peer], bench.rounds, bench.seconds))


def execute(command: Sequence[str | Path], code: int = 0) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != code:
        raise BenchmarkError(f"{command} ended with {result.returncode}:\n{result.stderr[-2000:]}")
    return result.stderr


def mpirun(ranks: int, *options: str) -> list[str]:
    everywhere = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpirun", *everywhere, "-n", str(ranks), *options]


def trainer(bench: Bench, config: Path, folder: Path, *more: str) -> list[str | Path]:
    flags = [f"--config={config}", f"--run_dir={folder}", "--device=cpu", "--threads=1"]
    return [bench.programs / "trainer", *flags, *more]


def bytes_sent(bench: Bench, config: Path, ranks: int, steps: int, *more: str) -> list[int]:
    """By each rank in a whole job, as Open MPI's monitoring counts them."""
    folder, counts = bench.new_path(), bench.new_path()
    counts.mkdir()
    settings = {
        "pml": "ob1,monitoring",
        "pml_monitoring_enable": "1",
        "pml_monitoring_enable_output": "3",
        "pml_monitoring_filename": str(counts / "rank"),
    }
    options = [word for setting in settings.items() for word in ("--mca", *setting)]
    job = trainer(bench, config, folder, f"--stop_at_step={steps}", *more)
    execute([*mpirun(ranks, *options), *job], STOPPED_ON_REQUEST)
    shutil.rmtree(folder)
    sent = [0] * ranks
    for file in counts.iterdir():
        for kind, *fields in (line.split() for line in file.read_text().splitlines() if line):
            if kind == "E" and fields[0] != fields[1]:
                sent[int(fields[0])] += int(fields[2])
    return sent


def measure_traffic(bench: Bench) -> None:
    """A short job is taken from a longer one, which leaves the steps between."""
    short, long = 1, 3
    print_row("the most that a rank sends in a step", "4 ranks", "16 ranks", "growth")
    for workload in (SLOTS, BAG):
        config = bench.dataset(workload).config
        for title, shard in (("sharded", SHARD), ("not sharded", NO_SHARD)):
            most = []
            for ranks in (4, 16):
                job = [f"train.batch_size={ranks * workload.batch_size}", shard]
                before, after = (bytes_sent(bench, config, ranks, n, *job) for n in (short, long))
                most.append(max(np.subtract(after, before)) / (long - short))
            print_row(f"{workload.name}, {title}", *map(size, most), f"{most[1] / most[0]:.2f}x")


def write_large_job(bench: Bench, rows: int, optimizer: str) -> Path:
    """Its ids are uniform, so that a run changes most rows, which costs the most memory."""
    folder = bench.new_path()
    folder.mkdir()
    random = np.random.default_rng(0)
    for name, count in (("train", 204_800), ("valid", 2_000)):
        ids = random.integers(0, 2**40, (count, 32)).tolist()
        lines = (f"{' '.join(map(str, row))},{row[0] % 2}\n" for row in ids)
        (folder / f"{name}.csv").write_text("ids,label\n" + "".join(lines))
    (folder / "job.pbtxt").write_text(LARGE_JOB.format(folder=folder, rows=rows, optimizer=optimizer))
    return folder / "job.pbtxt"


def peak_bytes(
    bench: Bench, starter: Sequence[str], command: Sequence[str | Path], code: int = 0
) -> int:
    """Of the largest process."""
    folder = bench.new_path()
    folder.mkdir()
    execute([*starter, sys.executable, "-S", "-c", PEAK, folder, *command], code)
    return 1024 * max(int(file.read_text()) for file in folder.iterdir())


def measure_memory(bench: Bench) -> None:
    print_row("peak memory", "state", "training and saving", "resuming to the end", "ckpt export")
    for title, copies, optimizer in (
        ("SGD", 1, "sgd {} learning_rate: 1"),
        ("Adagrad, clipped", 2, "adagrad {} learning_rate: 0.01 clip_norm: 1"),
        ("Adam, averaged", 4, "adam {} learning_rate: 0.001 ema_decay: 0.99"),
    ):
        rows = 10**9 // (256 * copies)
        state = 256 * copies * rows
        config = write_large_job(bench, rows, optimizer)
        job = trainer(bench, config, config.parent / "run")
        export = [f"{bench.programs}/ckpt", "export", f"{config.parent}/run", f"{config.parent}/out"]
        peaks = [
            peak_bytes(bench, mpirun(4), [*job, "--stop_at_step=250"], STOPPED_ON_REQUEST),
            peak_bytes(bench, mpirun(4), job),
            peak_bytes(bench, [], export),
        ]
        print_row(title, size(state), *(f"{size(each)}, {each / state:.1%}" for each in peaks))
        shutil.rmtree(config.parent)


def measure_capped(bench: Bench) -> None:
    config = write_large_job(bench, 8 * 10**9 // 256, "sgd {} learning_rate: 1")
    cap = ["prlimit", f"--as={3 * 10**9}"]
    job = trainer(bench, config, config.parent / "run", "checkpoint.every_steps=0")
    print(execute([*mpirun(2), *cap, *job], code=2).splitlines()[0], flush=True)
    peak = peak_bytes(bench, [*mpirun(4), *cap], job)
    print(f"4 ranks have trained, saved and exported it, each within {size(peak)}", flush=True)
    predict: list[str | Path] = [bench.programs / "trainer", "predict", "--device=cpu"]
    predict += [f"--model={config.parent}/run", f"--input={config.parent}/valid.csv"]
    execute(["prlimit", f"--data={10**8}", *predict])
    print("predict has used it with 100 MB of private memory", flush=True)


PARTS: dict[str, Callable[[Bench], None]] = {
    "steps": measure_steps,
    "torchrec": measure_torchrec,
    "traffic": measure_traffic,
    "memory": measure_memory,
    "capped": measure_capped,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    programs = ROOT / ("bin" if (ROOT / "bin").is_dir() else "build/bin")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--bin", type=Path, default=programs, help="holds the programs")
    parser.add_argument("--work", type=Path, default=Path("runs"), help="needs up to 17 GB")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for steps")
    parser.add_argument("--threads", type=int, default=1, help="of the rank on a GPU")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1.0, help="of steps in a round")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.work.resolve()) as scratch:
        bench = Bench(
            programs=options.bin.resolve(),
            scratch=Path(scratch),
            device=options.device,
            precision="fp32",
            threads=options.threads,
            rounds=options.rounds,
            seconds=options.seconds,
        )
        try:
            for part in options.parts:
                PARTS[part](bench)
        except BenchmarkError as error:
            say(f"error: {error}")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
