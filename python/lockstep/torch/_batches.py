"""Which examples each lane of each step has, and reading them."""

import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from lockstep.torch._digest import digest
from lockstep.torch._group import share_of
from lockstep.torch._seeds import derive, find_generators, seed_each, seed_globals
from lockstep.torch._stop import STOP_SIGNALS

_Words = npt.NDArray[np.uint64]


def _mix(words: _Words) -> _Words:
    """The finalizer of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def shuffled(places: range, size: int, key: int) -> list[int]:
    """Some places of a permutation of `range(size)`, at a cost that does not grow with `size`.

    It is a Feistel network over the next power of four, applied again to what lands beyond `size`.
    """
    half = np.uint64(max(((size - 1).bit_length() + 1) // 2, 1))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = [np.uint64(derive(key, turn)) for turn in range(8)]
    values = np.arange(places.start, places.stop, dtype=np.uint64)
    pending = np.ones(len(values), dtype=bool)
    while pending.any():
        left, right = values[pending] >> half, values[pending] & mask
        for each in keys:
            left, right = right, left ^ (_mix(right ^ each) & mask)
        values[pending] = (left << half) | right
        pending = values >= size
    result: list[int] = values.tolist()
    return result


@dataclass(frozen=True)
class Order:
    """Steps and epochs count from 1, and lanes from 0."""

    examples: int
    batch_size: int
    lanes: int
    seed: int
    shuffle: bool
    drop_last: bool

    @property
    def steps_per_epoch(self) -> int:
        whole, rest = divmod(self.examples, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def epoch_of(self, step: int) -> int:
        return (step - 1) // self.steps_per_epoch + 1

    def places_of(self, step: int, lane: int) -> range:
        """In its epoch's order. An epoch's last batch may be short, and leave lanes empty."""
        first = (step - 1) % self.steps_per_epoch * self.batch_size
        share = share_of(min(self.batch_size, self.examples - first), self.lanes, lane)
        return range(first + share.start, first + share.stop)

    def requests(self, steps: range, lanes_of: Callable[[int], Iterable[int]]) -> Iterator[Any]:
        """(step, lane, examples) for each lane that has any."""
        # The permutation is worked out for many steps at once, which costs little more than one.
        stretch = max(4096 // self.batch_size, 1) * self.batch_size
        known, examples = (0, 0), []
        for step in steps:
            epoch = self.epoch_of(step)
            first = self.places_of(step, 0).start // stretch * stretch
            if known != (epoch, first):
                known = (epoch, first)
                places = range(first, min(first + stretch, self.examples))
                key = derive(self.seed, "order", epoch)
                examples = shuffled(places, self.examples, key) if self.shuffle else list(places)
            for lane in lanes_of(step):
                if places := self.places_of(step, lane):
                    yield step, lane, examples[places.start - first : places.stop - first]


class LaneReader(Dataset[Any]):
    """Makes one lane's batch. Its augmentation is the same in whichever process it is read."""

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[..., Any] | None,
        seed: int,
        workers: int,
        pins_memory: bool,
    ) -> None:
        self._workers = workers
        self._pins_memory = pins_memory
        self._dataset = dataset
        self._collate = collate_fn or default_collate
        self._seed = seed
        self._generators = find_generators(dataset, collate_fn)

    def __getitem__(self, request: tuple[int, int, list[int]]) -> Any:
        step, lane, examples = request
        return self._collate(self._read(examples, derive(self._seed, "data", step, lane)))

    def sample(self) -> list[str]:
        """Hashes of a few examples, which tell one dataset from another."""
        last = len(self._dataset) - 1
        examples = self._read(sorted({last * i // 7 for i in range(8)}), derive("sample"))
        return [digest(example, roughly=True) for example in examples]

    def batches(self, requests: Iterator[Any]) -> Generator[Any, None, None]:
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=requests,
            collate_fn=_unchanged,
            num_workers=self._workers,
            pin_memory=self._pins_memory,
            worker_init_fn=_outlast_stop_signals,
            generator=torch.Generator(),
        )

    def _read(self, examples: list[int], seed: int) -> Any:
        seed_globals(seed)
        seed_each(self._generators, seed)
        if read_all := getattr(self._dataset, "__getitems__", None):
            return read_all(examples)
        return [self._dataset[example] for example in examples]


def _unchanged(batch: Any) -> Any:
    return batch


def _outlast_stop_signals(_worker: int) -> None:
    """Schedulers signal every process of a job, and a worker's death would end its rank unsaved."""
    parent = os.getppid()
    for stop in set(STOP_SIGNALS) - {signal.SIGTERM}:
        signal.signal(stop, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def obey_the_rank() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    threading.Thread(target=obey_the_rank, daemon=True).start()
