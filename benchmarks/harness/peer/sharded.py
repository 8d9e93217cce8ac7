"""A rank of a pooled workload under TorchRec, on the CPU. Usage: sharded FOLDER JOB SHARDING_TYPE

All slots are one feature of the one table, which spares TorchRec the work of regrouping them.
"""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, distributed, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.planner.types import ParameterConstraints

from ..workloads import TABLE_INIT_RANGE
from .batches import load_examples
from .job import Job
from .metrics_log import MetricsLog
from .models import PooledModel


class ClickModel(nn.Module):  # type: ignore[misc]
    def __init__(self, job: Job) -> None:
        super().__init__()
        workload = job.dataset.workload
        table = EmbeddingBagConfig(
            name="table",
            num_embeddings=workload.table_rows,
            embedding_dim=workload.width,
            feature_names=["ids"],
            weight_init_min=-TABLE_INIT_RANGE,
            weight_init_max=TABLE_INIT_RANGE,
        )
        self.bags = EmbeddingBagCollection([table], device=torch.device("meta"))
        # The update is then fused into backward.
        _apply_optimizer_in_backward(
            torch.optim.SGD, self.bags.parameters(), {"lr": workload.learning_rate}
        )
        dense = PooledModel(replace(workload, table_rows=1), job.variant, "cpu")
        del dense.layers["table"]
        self.layers, self._head = dense.layers, dense.head

    def forward(self, ids: KeyedJaggedTensor, labels: Tensor) -> Tensor:
        return self._head(self.bags(ids).values().reshape(len(labels), -1), labels)


def shard(model: ClickModel, sharding_type: str) -> DistributedModelParallel:
    constraints = ParameterConstraints(
        sharding_types=[sharding_type], compute_kernels=["fused"], min_partition=4
    )
    if sharding_type == "column_wise":
        width = model.bags.embedding_bag_configs()[0].embedding_dim
        constraints.min_partition = width // distributed.get_world_size()
    planner = EmbeddingShardingPlanner(
        Topology(distributed.get_world_size(), "cpu"), constraints={"table": constraints}
    )
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.collective_plan(model, sharders, distributed.GroupMember.WORLD)
    return DistributedModelParallel(model, device=torch.device("cpu"), plan=plan, sharders=sharders)


def load_weights(sharded: DistributedModelParallel, layers: nn.Module, path: Path) -> None:
    weights = load_file(path)
    table = weights.pop("table.weight")
    layers.load_state_dict(weights)
    for part in sharded.state_dict()["bags.embedding_bags.table.weight"].local_shards():
        (row, column), (rows, columns) = part.metadata.shard_offsets, part.metadata.shard_sizes
        part.tensor.copy_(table[row : row + rows, column : column + columns])


def main(folder: Path, job: Job, sharding_type: str) -> None:
    distributed.init_process_group("gloo")
    rank, size = distributed.get_rank(), distributed.get_world_size()
    workload = job.dataset.workload
    model = ClickModel(job)
    layers = model.layers
    sharded = shard(model, sharding_type)
    if job.initial_weights:
        load_weights(sharded, layers, job.initial_weights)
    optimizer = torch.optim.SGD(layers.parameters(), workload.learning_rate, fused=True)
    batches = [
        (KeyedJaggedTensor(["ids"], each.ids.long(), lengths=each.lengths), each.labels)
        for each in load_examples(workload, job.dataset.arrays)[rank::size]
    ]
    log = MetricsLog(folder) if rank == 0 else None
    for step, batch in enumerate(itertools.cycle(batches), start=1):
        loss = sharded(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % job.log_every == 0:
            total = loss.detach()
            distributed.all_reduce(total)
            if log:
                log.add(step, total.item() / size)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Job.load(Path(sys.argv[2])), sys.argv[3])
