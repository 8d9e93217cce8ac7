"""A whole training step in PyTorch, run directly or replayed as CUDA graphs."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .models import Model

# Steps that run before a capture, so that libraries, compilers and optimizers have set up.
_STEPS_BEFORE_CAPTURE = 3


def sparse_adam(table: Tensor, rate: float) -> torch.optim.Optimizer:
    """SparseAdam adds epsilon before the bias correction. This adds it after, as Adam does."""
    optimizer = torch.optim.SparseAdam([table], rate)
    epsilon, (_, beta2) = optimizer.defaults["eps"], optimizer.defaults["betas"]
    steps = itertools.count(1)

    def correct_epsilon(*_: object) -> None:
        optimizer.param_groups[0]["eps"] = epsilon * (1 - beta2 ** next(steps)) ** 0.5

    optimizer.register_step_pre_hook(correct_epsilon)
    return optimizer


def clip_gradients(parameters: list[Tensor], limit: float) -> None:
    """As `clip_grad_norm_`, which refuses sparse gradients."""
    for each in parameters:
        if each.grad.is_sparse:
            each.grad = each.grad.coalesce()
    values = [each.grad.values() if each.grad.is_sparse else each.grad for each in parameters]
    norm = torch.stack(torch._foreach_norm(values)).norm()
    torch._foreach_mul_(values, (limit / norm).clamp(max=1))


class Learner:
    def __init__(self, model: Model[Any], precision: str) -> None:
        self._model = model
        self._parameters = [each for each in model.layers.parameters() if each.requires_grad]
        self._optimizers = self._make_optimizers()
        self._uses_bf16 = precision == "bf16"
        torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
        torch.backends.cudnn.allow_tf32 = precision != "fp32"

    def losses(self, batches: list[Any]) -> Iterator[Tensor]:
        """Trains without end. Reading a loss waits for the device."""
        if self._model.variant.cuda_graphs:
            return self._replayed_losses(batches)
        return map(self._step, itertools.cycle(batches))

    def _replayed_losses(self, batches: list[Any]) -> Iterator[Tensor]:
        upcoming = itertools.cycle(batches)
        # Autograd ties its nodes to a stream, and the default stream cannot be captured.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        torch.cuda.set_stream(stream)
        yield from map(self._step, itertools.islice(upcoming, _STEPS_BEFORE_CAPTURE))
        # Graphs may share memory as long as they are replayed in the order of their capture.
        pool = torch.cuda.graph_pool_handle()
        captured = []
        for batch in itertools.islice(upcoming, len(batches)):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream):
                captured.append((graph, self._step(batch)))
        for graph, loss in itertools.cycle(captured):
            graph.replay()
            yield loss

    def _step(self, batch: Any) -> Tensor:
        model = self._model
        with torch.autocast(
            model.device,
            torch.bfloat16,
            enabled=self._uses_bf16,
            cache_enabled=not model.variant.cuda_graphs,
        ):
            loss = model.loss(batch)
        loss.backward()
        with torch.no_grad():
            if model.workload.clip_norm:
                clip_gradients(self._parameters, model.workload.clip_norm)
            model.finish_step(batch)
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        """A fused optimizer refuses sparse gradients, so a table with those gets its own."""
        model, rate = self._model, self._model.workload.learning_rate
        sparse = [model.table.weight] if model.table.sparse else []
        dense = [each for each in self._parameters if not (sparse and each is sparse[0])]
        if model.workload.optimizer == "adam":
            fused = torch.optim.Adam(dense, rate, fused=True, capturable=model.variant.cuda_graphs)
            return [fused, sparse_adam(sparse[0], rate)] if sparse else [fused]
        fused = torch.optim.SGD(dense, rate, fused=True)
        return [fused, torch.optim.SGD(sparse, rate)] if sparse else [fused]
