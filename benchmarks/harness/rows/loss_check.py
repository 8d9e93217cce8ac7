"""Checks that `trainer` and a variant of the peer train the same model in the same way."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..bench import Bench
from ..generator import Dataset, draw_stream, save_stream
from ..peer.job import Job
from ..peer.variants import Variant
from ..run import STOPPED_ON_REQUEST, BenchmarkError, Run
from ..workloads import Workload

# The largest difference between two losses of one step, as a share of the loss.
TOLERANCES = {"fp32": 5e-5, "tf32": 2e-3, "bf16": 5e-3}
# Enough for even the table's updates to show in the loss. Much more would amplify rounding, which
# now and then decides a ReLU or a maximum differently.
_STEPS_AND_RATES = {"bag": (8, 100.0), "slots": (12, 2.0), "bilstm": (6, 0.0005), "lm": (6, 2.0)}


def check_losses(bench: Bench, workload: Workload, variant: Variant) -> str:
    """Returns a sentence on how well the losses agree, and raises if they do not."""
    # Shuffling changes nothing if one batch is all the data. A language model does not shuffle.
    is_stream = workload.architecture == "lm"
    batches = workload.batches if is_stream else 1
    steps, rate = _STEPS_AND_RATES[workload.name]
    dataset = bench.dataset(replace(workload, dropout=0, batches=batches, learning_rate=rate))

    model = export_initial_weights(bench, dataset.config)
    if is_stream:
        _adopt_vocabulary(bench, dataset, model)
    weights = model / "model.safetensors"

    def start_peer(chosen: Variant) -> Run:
        return bench.start_training_peer(
            Job(dataset, chosen, bench.device, bench.precision, 1, weights)
        )

    return compare_losses(bench, dataset.config, start_peer, variant, steps)


def export_initial_weights(bench: Bench, config: Path) -> Path:
    # A step that changes nothing leaves the initial weights in a checkpoint.
    with bench.start_ours(config, "--stop_at_step=1", "optimizer.learning_rate=1e-30") as start:
        start.wait_for_exit(STOPPED_ON_REQUEST)
    model = bench.new_path()
    _ckpt(bench, "export", start.folder, model)
    shutil.rmtree(start.folder)
    return model


def compare_losses(
    bench: Bench, config: Path, start_peer: Callable[[Variant], Run], variant: Variant, steps: int
) -> str:
    """As `check_losses`, for a peer that starts from the job's initial weights."""
    with bench.start_ours(config, "train.log_every=1") as run:
        ours = _first_losses(run, steps)
    with start_peer(variant) as run:
        theirs = _first_losses(run, steps)

    difference = np.max(np.abs(np.divide(ours, theirs) - 1))
    tolerance = TOLERANCES[bench.precision]
    if not difference <= tolerance:
        raise BenchmarkError(
            f"the losses differ by {difference:.1e}, and may by {tolerance:.0e}\n"
            f"  ours: {ours}\n  PyTorch ({variant}): {theirs}"
        )
    return (
        f"In {steps} steps the loss goes from {ours[0]:.4f} to {ours[-1]:.4f}, and the two sides "
        f"differ by at most {difference:.1e} of it; {tolerance:.0e} is allowed."
    )


def _first_losses(run: Run, steps: int) -> list[float]:
    run.wait_for(lambda line: line.step >= steps)
    return [line.loss for line in run.lines[:steps]]


def _adopt_vocabulary(bench: Bench, dataset: Dataset, model: Path) -> None:
    id_of = json.loads(_ckpt(bench, "vocabulary", model))["tokens"]["text"]
    tokens = [*map(str, draw_stream(dataset.workload).tolist()), "<eos>"]
    save_stream(dataset, np.array([id_of[token] for token in tokens]))


def _ckpt(bench: Bench, command: str, *paths: Path) -> bytes:
    return subprocess.check_output([bench.programs / "ckpt", command, *paths])
