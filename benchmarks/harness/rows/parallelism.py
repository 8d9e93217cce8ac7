"""What a second rank gains, what lanes cost, and what threads do beside other programs."""

import os
import subprocess
import sys
from contextlib import ExitStack

from ..bench import Bench
from ..results import Measurement, Measurements
from ..run import Run, interleave
from ..workloads import BAG, BILSTM, SLOTS, WORKLOADS

RANK_WORKLOADS = (BAG, SLOTS, BILSTM)
LANE_WORKLOADS = (BAG, SLOTS)
LANES = 8


def measure_ranks(bench: Bench) -> Measurements:
    measurements = {}
    for workload in RANK_WORKLOADS:
        config = bench.dataset(workload).config
        doubled = f"train.batch_size={2 * workload.batch_size}"
        with ExitStack() as runs:
            two = _warm(bench, runs, bench.start_ours(config, doubled, ranks=2))
            one = _warm(bench, runs, bench.start_ours(config, ranks=1))
            two_times, one_times = interleave([two, one], bench.rounds, bench.seconds)
        note = f"Time for {workload.batch_size} examples, which is half a step of two ranks."
        measurements[f"{workload.name}_ranks"] = Measurement(
            [time / 2 for time in two_times], one_times, "1 rank", [note]
        )
    return measurements


def measure_lanes(bench: Bench) -> Measurements:
    measurements = {}
    for workload in LANE_WORKLOADS:
        config = bench.dataset(workload).config
        with ExitStack() as runs:
            many = _warm(bench, runs, bench.start_ours(config, f"train.lanes={LANES}"))
            one = _warm(bench, runs, bench.start_ours(config, "train.lanes=1"))
            many_times, one_times = interleave([many, one], bench.rounds, bench.seconds)
        measurements[f"{workload.name}_lanes"] = Measurement(many_times, one_times, "1 lane")
    return measurements


def measure_busy(bench: Bench) -> Measurements:
    measurements = {}
    for workload in WORKLOADS:
        config = bench.dataset(workload).config
        with ExitStack() as runs:
            every = _warm(bench, runs, bench.start_ours(config))
            one = _warm(bench, runs, bench.start_ours(config, "--threads=1"))
            for _ in os.sched_getaffinity(0):
                loop = runs.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
                runs.callback(loop.kill)
            every_times, one_times = interleave([every, one], bench.rounds, bench.seconds)
        measurements[f"{workload.name}_busy"] = Measurement(every_times, one_times, "1 thread")
    return measurements


def _warm(bench: Bench, runs: ExitStack, run: Run) -> Run:
    runs.enter_context(run).warm_up(bench.seconds)
    return run
