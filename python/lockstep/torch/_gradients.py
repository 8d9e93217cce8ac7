"""From each lane's `.grad` to the mean over the whole batch."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence

import torch

from lockstep.torch._tree_sum import DenseSum, RowSum, Tree


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _dtype_of_sum(parameter: torch.Tensor) -> torch.dtype:
    return torch.promote_types(parameter.dtype.to_real(), torch.float32)


def _keep_freed_memory(gradient_bytes: int) -> None:
    """Lanes free their gradients all at once. glibc would hand those pages back to the system, and
    fetching them again for the next lane can take a third of a step."""
    trim_threshold, mmap_threshold = -1, -3  # As malloc.h numbers them.
    mallopt = ctypes.CDLL(None).mallopt
    # Setting one ends the growth of both, so the other gets the most that it would grow to.
    mallopt(mmap_threshold, 32 << 20)
    mallopt(trim_threshold, min((64 << 20) + 4 * gradient_bytes, 2**31 - 1))


class GradientSum:
    """A result is as plain PyTorch's would be: None if no lane had one, sparse if every lane's was.

    Those of `tables` travel as rows, and all others in flat buffers.
    """

    def __init__(self, tree: Tree, parameters: Sequence[torch.Tensor], tables: set[int]) -> None:
        """`tables` holds the `id` of parameters."""
        self.parameters = parameters
        if size := sum(
            each.nbytes for each in parameters if each.is_cpu and id(each) not in tables
        ):
            _keep_freed_memory(size)
        self._rows: dict[int, RowSum] = {}
        by_dtype = defaultdict(list)
        for index, parameter in enumerate(parameters):
            if id(parameter) in tables:
                self._rows[index] = RowSum(tree, parameter, _dtype_of_sum(parameter))
            else:
                by_dtype[_dtype_of_sum(parameter)].append(index)
        self._dense = [
            (indices, DenseSum(tree, [_as_real(parameters[i]) for i in indices], dtype))
            for dtype, indices in by_dtype.items()
        ]
        self._kinds = [0.0] * (2 * len(parameters))

    def take(self) -> list[torch.Tensor | None]:
        """Takes each `.grad` away."""
        gradients = [parameter.grad for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return gradients

    @torch.no_grad()
    def add_lane(self, lane: int, gradients: Sequence[torch.Tensor | None]) -> None:
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                self._kinds[2 * index + gradient.is_sparse] = 1
        for index, rows in self._rows.items():
            rows.add_lane(lane, gradients[index])
        for indices, dense in self._dense:
            values = (gradients[index] for index in indices)
            dense.add_lane(lane, [v if v is None else _as_real(v.to_dense()) for v in values])

    def take_kinds(self) -> list[float]:
        """For each parameter, whether a lane had a dense gradient, and whether a sparse one."""
        kinds, self._kinds = self._kinds, [0.0] * len(self._kinds)
        return kinds

    @torch.no_grad()
    def finish(self, kinds: Sequence[float], count: float) -> None:
        """Sets each `.grad`. `kinds` are summed over the ranks. Collective."""
        means = {index: rows.mean(count or 1) for index, rows in self._rows.items()}
        for indices, dense in self._dense:
            means.update(zip(indices, dense.mean(count or 1), strict=True))
        for index, mean in means.items():
            parameter = self.parameters[index]
            is_dense, is_sparse = kinds[2 * index], kinds[2 * index + 1]
            if count == 0 or not (is_dense or is_sparse):
                continue
            if parameter.is_complex():
                mean = torch.view_as_complex(mean)
            mean = mean.to_dense() if is_dense else mean.to_sparse(1)
            parameter.grad = mean.to(parameter.dtype)
