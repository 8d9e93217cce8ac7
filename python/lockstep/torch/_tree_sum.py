"""Sums over lanes, to the same bits however the lanes are dealt to ranks.

The additions follow the tree of comm/tree_sum.h: 7 lanes are ((0+1)+(2+3))+((4+5)+6). A rank has a
run of lanes, and keeps the sum of each *open* subtree, one that is whole and whose sibling is not.
A lane without a value stands as -0.0, which changes no bit of what it is added to.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch

from lockstep.torch._group import Group, share_of

T = TypeVar("T")


def _close(open_subtrees: list[range], subtree: range, lanes: int) -> int:
    """Appends the next subtree, joins all siblings, and returns how many additions that takes."""
    additions = 0
    while open_subtrees:
        left = open_subtrees[-1]
        width = 2 * len(left)
        if left.start % width != 0 or subtree.stop != min(left.start + width, lanes):
            break
        subtree = range(open_subtrees.pop().start, subtree.stop)
        additions += 1
    open_subtrees.append(subtree)
    return additions


class Tree:
    def __init__(self, lanes: int, group: Group) -> None:
        self.lanes = lanes
        self.group = group
        self.mine = share_of(lanes, group.size, group.rank)
        self.additions: dict[int, int] = {}
        """For each lane, how many open subtrees of its rank it joins, from the last one back."""
        self.subtrees: list[list[range]] = [[] for _ in range(group.size)]
        """For each rank, those that are open after its last lane."""
        for rank, open_subtrees in enumerate(self.subtrees):
            for lane in share_of(lanes, group.size, rank):
                self.additions[lane] = _close(open_subtrees, range(lane, lane + 1), lanes)

    def finish(self, sums: Sequence[Sequence[T]], add: Callable[[T, T], T]) -> T:
        """The sum over all lanes, of each rank's sums for its `subtrees`."""
        open_subtrees: list[range] = []
        stack: list[T] = []
        for subtrees, values in zip(self.subtrees, sums, strict=True):
            for subtree, value in zip(subtrees, values, strict=True):
                for _ in range(_close(open_subtrees, subtree, self.lanes)):
                    value = add(stack.pop(), value)
                stack.append(value)
        return stack[0]

    def peers(self) -> Iterable[int]:
        return (rank for rank in range(self.group.size) if rank != self.group.rank)


class DenseSum:
    """Sums tensors of fixed shapes. Each open subtree has one flat buffer for all of them.

    Each rank finishes the tree for one slice of the buffer, and sends that to all. With one subtree
    on each rank, that is the traffic of a ring allreduce.
    """

    # Kernels may take another path for an unaligned tensor, and round differently there.
    _ALIGNMENT = 64

    def __init__(self, tree: Tree, like: Sequence[torch.Tensor], dtype: torch.dtype) -> None:
        self._tree = tree
        self._places = []
        end = 0
        for tensor in like:
            strides = torch.empty_like(tensor, device="meta").stride()
            self._places.append((tensor.shape, strides, end))
            end += -(-tensor.numel() // self._ALIGNMENT) * self._ALIGNMENT
        self._slice = -(-end // tree.group.size)
        self._new = functools.partial(torch.zeros, dtype=dtype, device=like[0].device)
        self._received = {
            peer: [self._new(self._slice) for _ in tree.subtrees[peer]] for peer in tree.peers()
        }
        self._buffers: list[torch.Tensor] = []
        self._views: list[list[torch.Tensor]] = []
        self._open = 0
        # Two siblings added straight into a buffer save a copy. On a GPU that takes a launch for
        # each tensor, and a CUDA graph may have reused the first one's memory.
        self._keeps_left_lanes = like[0].is_cpu
        self._left_lane: Sequence[torch.Tensor | None] | None = None

    def add_lane(self, lane: int, values: Sequence[torch.Tensor | None]) -> None:
        """On the CPU, the values must stay as they are until the next lane has been added."""
        additions = self._tree.additions[lane]
        if self._left_lane is not None:
            self._open_with_sum(self._left_lane, values)
            self._left_lane = None
        elif self._keeps_left_lanes and lane % 2 == 0 and lane != self._tree.mine[-1]:
            self._left_lane = values
        else:
            views = self._views[self._open - 1] if additions > 0 else self._open_another()
            targets = [view for view, value in zip(views, values, strict=True) if value is not None]
            present = [value for value in values if value is not None]
            if additions == 0 and len(present) < len(values):
                self._buffers[self._open - 1].fill_(-0.0)
            if present:
                (torch._foreach_add_ if additions > 0 else torch._foreach_copy_)(targets, present)
        for _ in range(additions - 1):
            self._open -= 1
            self._buffers[self._open - 1].add_(self._buffers[self._open])

    def mean(self, count: float) -> list[torch.Tensor]:
        """Collective. The results last until the next lane is added."""
        tree, rank = self._tree, self._tree.group.rank
        slices = [buffer.view(tree.group.size, -1) for buffer in self._buffers[: self._open]]
        self._open = 0
        tree.group.transfer(
            [(each[peer], peer) for peer in tree.peers() for each in slices],
            [(each, peer) for peer in tree.peers() for each in self._received[peer]],
        )
        sums = {**self._received, rank: [each[rank] for each in slices]}
        total = tree.finish([sums[each] for each in sorted(sums)], torch.Tensor.add_)
        whole = slices[0]
        torch.div(total, count, out=whole[rank])
        tree.group.transfer(
            [(whole[rank], peer) for peer in tree.peers()],
            [(whole[peer], peer) for peer in tree.peers()],
        )
        return self._views[0]

    def _open_with_sum(self, *lanes: Sequence[torch.Tensor | None]) -> None:
        for view, *terms in zip(self._open_another(), *lanes, strict=True):
            match [term.to(view.dtype) for term in terms if term is not None]:
                case [left, right]:
                    torch.add(left, right, out=view)
                case [only]:
                    view.copy_(only)
                case _:
                    view.fill_(-0.0)

    def _open_another(self) -> list[torch.Tensor]:
        if self._open == len(self._buffers):
            buffer = self._new(self._slice * self._tree.group.size)
            self._buffers.append(buffer)
            self._views.append([buffer.as_strided(*place) for place in self._places])
        self._open += 1
        return self._views[self._open - 1]


Rows = tuple[torch.Tensor, torch.Tensor]
"""Distinct ids in rising order, and a row for each."""


def _add_rows(left: Rows, right: Rows) -> Rows:
    ids, places = torch.unique(torch.cat([left[0], right[0]]), return_inverse=True)
    rows = left[1].new_full((len(ids), *left[1].shape[1:]), -0.0)
    rows[places[: len(left[0])]] = left[1]
    rows[places[len(left[0]) :]] += right[1]
    return ids, rows


class RowSum:
    """Sums the sparse gradients of one table. Every rank gets all open subtrees, and finishes."""

    def __init__(self, tree: Tree, table: torch.Tensor, dtype: torch.dtype) -> None:
        self._tree = tree
        self._table = table
        self._dtype = dtype
        self._open: list[Rows] = []

    def add_lane(self, lane: int, gradient: torch.Tensor | None) -> None:
        if gradient is None:
            value = self._empty(0)
        else:
            if not gradient.is_sparse or gradient.sparse_dim() != 1:
                gradient = gradient.to_dense().to_sparse(1)
            gradient = gradient.to(self._dtype).coalesce()
            value = gradient.indices()[0].contiguous(), gradient.values().contiguous()
        for _ in range(self._tree.additions[lane]):
            value = _add_rows(self._open.pop(), value)
        self._open.append(value)

    def mean(self, count: float) -> torch.Tensor:
        """Collective."""
        tree, mine, self._open = self._tree, self._open, []
        own_subtrees = tree.subtrees[tree.group.rank]
        own = {each.start: len(ids) for each, (ids, _) in zip(own_subtrees, mine, strict=True)}
        sizes = tree.group.add_up([own.get(lane, 0) for lane in range(tree.lanes)])
        sums = [
            mine if each is own_subtrees else [self._empty(int(sizes[s.start])) for s in each]
            for each in tree.subtrees
        ]
        tree.group.transfer(
            [(part, peer) for peer in tree.peers() for rows in mine for part in rows],
            [(part, peer) for peer in tree.peers() for rows in sums[peer] for part in rows],
        )
        ids, rows = tree.finish(sums, _add_rows)
        return torch.sparse_coo_tensor(
            ids[None], rows / count, self._table.shape, is_coalesced=True, check_invariants=False
        )

    def _empty(self, size: int) -> Rows:
        table = self._table
        ids = table.new_empty(size, dtype=torch.int64)
        return ids, table.new_empty((size, *table.shape[1:]), dtype=self._dtype)
