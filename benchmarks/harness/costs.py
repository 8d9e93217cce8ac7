"""The arithmetic and the traffic of one rank's step, counted from a workload's sizes."""

from dataclasses import dataclass

import numpy as np

from .generator import draw_rows
from .workloads import Workload

_SAMPLED_BATCHES = 8


@dataclass(frozen=True)
class StepCosts:
    """Means over batches."""

    ids: float
    distinct_ids: float
    # Of the table: one for each sequence if it is pooled at once, or else one for each id.
    gradient_rows: float
    dense_parameters: int
    # In matrix products, forward and backward.
    flops: float
    # LSTM time steps that must run one after another, forward and backward.
    serial_cells: float


def step_costs(workload: Workload) -> StepCosts:
    batches = [draw_rows(workload, workload.batch_size, seed) for seed in range(_SAMPLED_BATCHES)]
    ids = float(np.mean([len(batch.words) for batch in batches]))
    longest = float(np.mean([batch.lengths.max() for batch in batches]))

    width, lstm_weights = workload.width * workload.slots, 0
    directions = 2 if workload.architecture == "bilstm" else 1
    for _ in range(workload.lstm_layers):
        lstm_weights += directions * 4 * workload.width * (width + workload.width)
        width = directions * workload.width
    widths = [width, *workload.hidden_units, workload.outputs]
    head_weights = sum(inputs * outputs for inputs, outputs in zip(widths, widths[1:]))
    head_rows = ids if workload.architecture == "lm" else workload.batch_size

    return StepCosts(
        ids=ids,
        distinct_ids=float(np.mean([len(np.unique(batch.words)) for batch in batches])),
        gradient_rows=ids if workload.lstm_layers else workload.batch_size * workload.slots,
        dense_parameters=lstm_weights + head_weights,
        flops=6 * (ids * lstm_weights + head_rows * head_weights),
        serial_cells=2 * workload.lstm_layers * longest,
    )


def expected_distinct_ids(workload: Workload, draws: float) -> float:
    """For more log-uniform draws than are worth generating."""
    chances = np.log1p(1 / np.arange(1, workload.table_rows)) / np.log(workload.table_rows)
    return float(-np.expm1(draws * np.log1p(-chances)).sum())
