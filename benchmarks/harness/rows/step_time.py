"""The time of a step and the peak memory of a workload, against PyTorch's best."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median

from ..bench import Bench, say
from ..costs import step_costs
from ..kernels import sgemm_flops_per_second
from ..peer.job import Job
from ..peer.variants import Variant, likely_fastest_first, variants_of
from ..results import Measurement, Measurements
from ..run import BenchmarkError, Run, interleave
from ..units import duration, figure, size
from ..workloads import LM, Workload
from .loss_check import check_losses


@dataclass
class Trial:
    variant: Variant
    run: Run
    seconds_per_step: float


def compare_steps(
    bench: Bench,
    name: str,
    variants: list[Variant],
    start_peer: Callable[[Variant], Run],
    start_ours: Callable[[], Run],
    check: Callable[[Variant], str],
) -> Measurements:
    """The rows `name` and `name`_memory. `check` says how well a variant's losses agree."""
    with ExitStack() as runs:
        trials, outcomes = _try_variants(bench, variants, start_peer, runs)
        fastest = min(trials, key=lambda trial: trial.seconds_per_step)
        peer_memory = {} if bench.quick else {each.variant: _memory(each.run) for each in trials}
        for trial in trials:
            if trial is not fastest:
                trial.run.kill()
        agreement = check(fastest.variant)
        say(f"  {agreement}")

        ours = runs.enter_context(start_ours())
        ours.warm_up(bench.seconds)
        our_times, peer_times = interleave([ours, fastest.run], bench.rounds, bench.seconds)
        memory = _compare_memory(ours, peer_memory) if peer_memory else None

    notes = [f"PyTorch in one round each: {'; '.join(outcomes)}.", agreement]
    if bench.quick:
        notes.append("This was a quick run: a variant that was not tried may be faster.")
    measurements = {name: Measurement(our_times, peer_times, f"PyTorch: {fastest.variant}", notes)}
    if memory:
        measurements[f"{name}_memory"] = memory
    return measurements


def measure(workload: Workload, bench: Bench) -> Measurements:
    dataset, log_every = bench.dataset(workload), bench.log_every(workload)
    measurements = compare_steps(
        bench,
        workload.name,
        variants_of(workload, bench.device, bench.precision),
        lambda variant: bench.start_training_peer(
            Job(dataset, variant, bench.device, bench.precision, log_every)
        ),
        lambda: bench.start_ours(dataset.config, f"train.log_every={log_every}"),
        partial(check_losses, bench, workload),
    )
    step = measurements[workload.name]
    our_times = step.ours
    gflop = step_costs(workload).flops / 1e9
    if workload.architecture != "bag":
        step.notes.append(f"Our step averages {figure(gflop / median(our_times))} GFLOP/s.")
    if workload == LM and (bench.device, bench.precision) == ("cpu", "fp32") and not bench.quick:
        rates = [rate / 1e9 for rate in sgemm_flops_per_second(bench)]
        floor = f"{figure(gflop)} GFLOP at {figure(median(rates))} GFLOP/s"
        measurements["lm_sgemm"] = Measurement(our_times, [gflop / rate for rate in rates], floor)
    return measurements


def _memory(run: Run) -> tuple[int, int]:
    """The peak resident size, and the resident part of mapped files."""
    return run.memory_bytes("VmHWM"), run.memory_bytes("RssFile")


def _compare_memory(ours: Run, peer_memory: dict[Variant, tuple[int, int]]) -> Measurement:
    our_peak, our_mapped = _memory(ours)
    leanest = min(peer_memory, key=lambda variant: peer_memory[variant][0])
    peer_peak, peer_mapped = peer_memory[leanest]
    mapped = (
        f"Mapped files, such as libraries, are {size(our_mapped)} of ours and "
        f"{size(peer_mapped)} of the peer's."
    )
    return Measurement([our_peak], [peer_peak], f"PyTorch: {leanest}", [mapped])


def _try_variants(
    bench: Bench, variants: list[Variant], start: Callable[[Variant], Run], runs: ExitStack
) -> tuple[list[Trial], list[str]]:
    """Returns the variants that work, each left suspended, and a phrase on each one tried."""
    trials: list[Trial] = []
    outcomes = []
    usual = variants[0]
    for variant in likely_fastest_first(variants) if bench.quick else variants:
        with ExitStack() as attempt:
            run = attempt.enter_context(start(variant))
            try:
                run.wait_for(lambda line: line.step >= (variant.batch_limit or 1))  # noqa: B023
                run.warm_up(bench.seconds)
                seconds = run.seconds_per_step(bench.seconds)
            except BenchmarkError as error:
                # The usual set-up must work. Others need a compiler, or a recent PyTorch.
                if variant == usual:
                    raise
                say(str(error))
                outcomes.append(f"{variant}: failed")
                continue
            runs.push(attempt.pop_all())
        trials.append(Trial(variant, run, seconds))
        outcomes.append(f"{variant}: {duration(seconds)}")
        say(f"  PyTorch, {outcomes[-1]}")
        if bench.quick:
            break
    return trials, outcomes
