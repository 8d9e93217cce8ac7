"""Exact resume, and equal bits on any number of ranks, for a PyTorch script.

run = lockstep.torch.Run(model, optimizer, dataset, batch_size=64, lanes=8, epochs=3)
for step in run:
    for lane in step:
        x, y = lane.batch
        lane.backward(F.cross_entropy(model(x), y, reduction="sum"), count=len(y))
    optimizer.step()
"""

from lockstep.torch._replay import ReplayError
from lockstep.torch._run import Run
from lockstep.torch._state import load_weights
from lockstep.torch._step import Lane, Step

__all__ = ["Lane", "ReplayError", "Run", "Step", "load_weights"]
