"""The results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

from . import scaling_model
from .costs import step_costs
from .results import Measurement, Measurements, key
from .targets import Target, targets_for
from .units import duration, figure, size
from .workloads import WORKLOADS, Workload

_LEGEND = """\
Figures are medians over rounds, and a ratio is the peer's figure over ours. The spread runs from
our worst round against the peer's best, to our best against its worst. The CPU step of lm needs to
meet only one of its two targets."""


def report(results: Measurements) -> str:
    targets = targets_for(results)
    measured = [(target, results[target.key]) for target in targets if target.key in results]
    header = ["row", "ours", "peer", "against", "ratio", "spread", "must reach", "met"]
    scaling_header = ["workload", "step on one GPU", "dense gradient"]
    scaling_header += ["a rank's table rows"]
    scaling_header += [f"{gpus} GPUs" for gpus in scaling_model.GPU_COUNTS]
    sections = [
        "## Results",
        _table(header, (_target_row(target, results.get(target.key)) for target in targets)),
        _LEGEND,
        _machines(measured),
        "### Notes",
        "\n".join(f"- **{t.title}.** {' '.join(m.notes)}" for t, m in measured if m.notes),
        "## Scaling: a model, not a measurement",
        "The expected efficiency with the same batch on each GPU, and its largest cost.",
        _table(
            scaling_header,
            (_scaling_row(each, results, shards) for each in WORKLOADS for shards in (False, True)),
        ),
        scaling_model.ASSUMPTIONS,
    ]
    return "\n\n".join(filter(None, sections))


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    titles, *lines = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([titles, "|---" * len(header) + "|", *lines])


def _target_row(target: Target, measurement: Measurement | None) -> list[str]:
    must_reach = f"{target.must_reach:.3g}x"
    if measurement is None:
        return [target.title, "not measured", "", "", "", "", must_reach, ""]
    low, high = measurement.ratio_range
    return [
        target.title,
        target.show(median(measurement.ours)),
        target.show(median(measurement.peer)),
        measurement.peer_name,
        f"{figure(measurement.ratio)}x",
        f"{figure(low)} to {figure(high)}" if len(measurement.ours) > 1 else "one run",
        must_reach,
        "yes" if measurement.ratio >= target.must_reach else "**no**",
    ]


def _machines(measured: Sequence[tuple[Target, Measurement]]) -> str:
    titles: dict[str, list[str]] = {}
    for target, measurement in measured:
        titles.setdefault(measurement.machine, []).append(target.title)
    commonest_first = sorted(titles, key=lambda machine: -len(titles[machine]))
    return "\n\n".join(
        f"{'; '.join(titles[machine])}: measured on {machine}."
        if index
        else f"Measured on {machine}."
        for index, machine in enumerate(commonest_first)
    )


def _scaling_row(workload: Workload, results: Measurements, is_sharded: bool) -> list[str]:
    costs = step_costs(workload)
    on_gpu = results.get(key(workload.name, "cuda", "fp32"))
    step = median(on_gpu.ours) if on_gpu else scaling_model.assumed_step_seconds(workload, costs)
    predictions = [
        scaling_model.predict(workload, costs, step, gpus, is_sharded)
        for gpus in scaling_model.GPU_COUNTS
    ]
    return [
        workload.name + (", sharded" if is_sharded else ""),
        f"{duration(step)}, {'measured' if on_gpu else 'assumed'}",
        size(scaling_model.dense_bytes(costs)),
        f"{size(scaling_model.sharded_bytes(workload, costs))} in all"
        if is_sharded
        else f"{size(scaling_model.sparse_bytes(workload, costs))} to each rank",
        *(f"{100 * each.efficiency:.2g}%, {each.limit}" for each in predictions),
    ]
