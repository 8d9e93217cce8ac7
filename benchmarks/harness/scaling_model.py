"""A model, not a measurement: weak scaling on hosts of eight H100s, joined by InfiniBand.

Each GPU keeps the workload's batch. A step computes, exchanges gradients and updates, with no
overlap. Dense gradients have the traffic of a ring allreduce. Every rank sends its ids and its
table's gradient rows straight to every other, and then adds up and applies the rows of all.
With the table sharded, it fetches its distinct rows from their owners and sends them the gradients,
and as an owner does the same for about as many rows.
"""

import math
from dataclasses import dataclass

from .costs import StepCosts, expected_distinct_ids
from .workloads import Workload

GPU_COUNTS = (8, 64, 512)
_GPUS_PER_HOST = 8

# Published, for each GPU and each direction.
_NVLINK_BYTES_PER_SECOND = 450e9
_INFINIBAND_BYTES_PER_SECOND = 400e9 / 8
_MEMORY_BYTES_PER_SECOND = 3.35e12
_FP32_FLOPS = 67e12
_LINKS_SOURCE = (
    "https://github.com/mlcommons/inference_results_v4.1/blob/main/closed/NVIDIA/systems/"
    "H200-SXM-141GBx8_TRT_MaxQ.json"
)
_GPU_SOURCE = "https://glennklockwood.com/garden/processors/h100"

# Assumed.
_SHARE_OF_LINK = 0.8
_SHARE_OF_GPU = 0.5
_KERNEL_SECONDS = 5e-6
_KERNELS_BESIDES_CELLS = 20
_HOP_SECONDS = 5e-6
# The allreduce, the row counts, the rows, and the vote on stopping.
_COLLECTIVES = 4
# Sharding adds the ids, the fetched rows, and the norm.
_SHARDED_COLLECTIVES = _COLLECTIVES + 3

ASSUMPTIONS = f"""\
- **Published**, for each GPU and direction: {_NVLINK_BYTES_PER_SECOND / 1e9:.0f} GB/s of NVLink 4
  and {8 * _INFINIBAND_BYTES_PER_SECOND / 1e9:.0f} Gb/s of InfiniBand, as in
  [NVIDIA's MLPerf system]({_LINKS_SOURCE}), whose H200s have the H100's links.
  An H100 SXM [does]({_GPU_SOURCE}) {_FP32_FLOPS / 1e12:.0f} TFLOP/s in fp32, and its memory
  {_MEMORY_BYTES_PER_SECOND / 1e12} TB/s.
- **Assumed:** links reach {_SHARE_OF_LINK:.0%} of that and kernels {_SHARE_OF_GPU:.0%}. Each of a
  step's {_COLLECTIVES} collectives, or {_SHARDED_COLLECTIVES} with sharding, waits
  {_HOP_SECONDS * 1e6:.0f} µs for each of 2 log2(GPUs) hops.
  Nothing overlaps, and no rank waits for a slower one.
- **An assumed step** is its matrix products and table traffic at those rates, and
  {_KERNEL_SECONDS * 1e6:.0f} µs for each of {_KERNELS_BESIDES_CELLS} kernels and each LSTM time
  step. A slower step would scale better.
"""


@dataclass(frozen=True)
class Prediction:
    efficiency: float
    limit: str


def dense_bytes(costs: StepCosts) -> float:
    return 4 * costs.dense_parameters


def sparse_bytes(workload: Workload, costs: StepCosts) -> float:
    """What one rank sends to each other: the rows, and each id with the number of its row."""
    return 4 * (costs.gradient_rows * workload.width + 2 * costs.ids)


def sharded_bytes(workload: Workload, costs: StepCosts) -> float:
    """What one rank sends to all others together: its ids, their gradients, and as many rows."""
    return 4 * costs.distinct_ids * (1 + 2 * workload.width)


def assumed_step_seconds(workload: Workload, costs: StepCosts) -> float:
    return (
        costs.flops / (_SHARE_OF_GPU * _FP32_FLOPS)
        + _table_seconds(workload, rows_read=2 * costs.ids, rows_updated=costs.distinct_ids)
        + _KERNEL_SECONDS * (_KERNELS_BESIDES_CELLS + costs.serial_cells)
    )


def predict(
    workload: Workload, costs: StepCosts, step_seconds: float, gpus: int, is_sharded: bool
) -> Prediction:
    nvlink = _SHARE_OF_LINK * _NVLINK_BYTES_PER_SECOND
    infiniband = _SHARE_OF_LINK * _INFINIBAND_BYTES_PER_SECOND
    neighbours = min(gpus, _GPUS_PER_HOST) - 1
    strangers = gpus - 1 - neighbours
    # An allreduce crosses between hosts on all of a host's cards at once.
    ring = min(nvlink, _GPUS_PER_HOST * infiniband) if strangers else nvlink
    seconds_per_byte_to_each = max(neighbours / nvlink, strangers / infiniband)
    collectives = _SHARDED_COLLECTIVES if is_sharded else _COLLECTIVES
    overheads = {
        "latency": collectives * 2 * math.log2(gpus) * _HOP_SECONDS,
        "dense allreduce": 2 * (gpus - 1) / gpus * dense_bytes(costs) / ring,
    }
    if is_sharded:
        overheads["sending rows"] = sharded_bytes(workload, costs) / gpus * seconds_per_byte_to_each
        # An owner reads and writes the rows that it serves, and the gradients that it sums.
        overheads["serving rows"] = _table_seconds(workload, 4 * costs.distinct_ids, rows_updated=0)
    else:
        overheads["gathering rows"] = sparse_bytes(workload, costs) * seconds_per_byte_to_each
        overheads["applying rows"] = _table_seconds(
            workload,
            rows_read=(gpus - 1) * costs.ids,
            rows_updated=expected_distinct_ids(workload, gpus * costs.ids) - costs.distinct_ids,
        )
    efficiency = step_seconds / (step_seconds + sum(overheads.values()))
    return Prediction(efficiency, max(overheads, key=overheads.__getitem__))


def _table_seconds(workload: Workload, rows_read: float, rows_updated: float) -> float:
    """An update reads and writes a row, and Adam's two moments as well."""
    passes = 6 if workload.optimizer == "adam" else 2
    traffic = 4 * workload.width * (rows_read + passes * rows_updated)
    return traffic / (_SHARE_OF_GPU * _MEMORY_BYTES_PER_SECOND)
