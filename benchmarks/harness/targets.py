"""The rows of the table, the ratio that each must reach, and the benchmarks that measure them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .bench import Bench
from .kernels import POOLING_CASES, measure_pooling
from .results import Measurements, key
from .rows import (
    checkpoint_stall,
    data_growth,
    generation,
    parallelism,
    startup,
    step_time,
    transformer_step,
    wordnet,
)
from .transformer_workloads import TRANSFORMER_WORKLOADS
from .units import duration, size
from .workloads import WORKLOADS

# These also run on a GPU, and at a lower precision.
STEP_BENCHMARKS: dict[str, Callable[[Bench], Measurements]] = {
    workload.name: partial(step_time.measure, workload) for workload in WORKLOADS
} | {each.name: partial(transformer_step.measure, each) for each in TRANSFORMER_WORKLOADS}
BENCHMARKS: dict[str, Callable[[Bench], Measurements]] = {
    **STEP_BENCHMARKS,
    "generation": generation.measure,
    "wordnet": wordnet.measure,
    "ranks": parallelism.measure_ranks,
    "lanes": parallelism.measure_lanes,
    "busy": parallelism.measure_busy,
    "startup": startup.measure,
    "checkpoint": checkpoint_stall.measure,
    "data": data_growth.measure,
}
GPU_BENCHMARKS: dict[str, Callable[[Bench], Measurements]] = {
    **STEP_BENCHMARKS,
    "pooling": measure_pooling,
}


@dataclass(frozen=True)
class Target:
    row: str
    title: str
    must_reach: float
    device: str = "cpu"
    precision: str = "fp32"
    show: Callable[[float], str] = duration

    @property
    def key(self) -> str:
        return key(self.row, self.device, self.precision)


_STEP_RATIOS: dict[str, dict[str, float]] = {
    "cpu": {"bag": 3, "slots": 2, "bilstm": 2, "lm": 1, "shakespeare": 1.3, "minilm": 2},
    "cuda": {"bag": 2, "slots": 2, "bilstm": 2, "lm": 1.1, "gpt": 1},
}
_WITHIN_A_TENTH = 1 / 1.1


def _step_targets(device: str, results: Measurements) -> list[Target]:
    """A precision other than fp32 has a row only once it is measured."""
    kind = "GPU" if device == "cuda" else "CPU"
    targets = [
        Target(name, f"{kind} step, {name}, {precision}", ratio, device, precision)
        for precision in ("fp32", "tf32", "bf16")
        for name, ratio in _STEP_RATIOS[device].items()
    ]
    if device == "cpu":
        targets.append(Target("gpt", "CPU step, gpt with one window, fp32", 1))
    return [target for target in targets if target.precision == "fp32" or target.key in results]


def targets_for(results: Measurements) -> list[Target]:
    return [
        *_step_targets("cpu", results),
        Target("lm_sgemm", "CPU step, lm, against the sgemm rate", 0.85),
        Target("generation", "CPU generation, a token of distilgpt2", 1.5),
        Target("wordnet", f"WordNet, file to {wordnet.ACCURACY} accuracy", 1.5),
        *_step_targets("cuda", results),
        *(
            Target(f"pool_{row}", f"GPU sequence_pool against a copy, {case}", 0.6, "cuda")
            for row, case in POOLING_CASES.items()
        ),
        *(
            Target(f"{name}_ranks", f"2 ranks, one core each, {name}", ratio)
            for name, ratio in {"bag": 1.1, "slots": 1.75, "bilstm": 1.7}.items()
        ),
        *(
            Target(f"{name}_lanes", f"{parallelism.LANES} lanes, {name}", ratio)
            for name, ratio in {"bag": 0.65, "slots": 0.85}.items()
        ),
        *(
            Target(f"{name}_busy", f"all threads beside busy loops, {name}", 0.7)
            for name in (workload.name for workload in WORKLOADS)
        ),
        Target("gpt_lanes", f"{parallelism.LANES} lanes, gpt", 0.95, "cuda", "bf16"),
        Target("launch", "launch to first step", 15),
        Target("recovery", "kill to next step", 15),
        Target("first_save", "loop stall for 1 GiB, first save", 5),
        Target("later_save", "loop stall for 1 GiB, later saves", 5),
        *(
            Target(f"{name}_memory", f"peak memory, {name}", 2, show=size)
            for name in (workload.name for workload in WORKLOADS)
        ),
        *(
            Target(f"{name}_memory", f"peak memory, {name}", 1, show=size)
            for name in ("shakespeare", "minilm", "gpt", "generation")
        ),
        Target("data_time", "10x the data, step", _WITHIN_A_TENTH),
        Target("data_memory", "10x the data, private memory", _WITHIN_A_TENTH, show=size),
    ]
