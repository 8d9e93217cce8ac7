"""Nothing random is stored: every generator starts anew from (seed, step, lane)."""

import random
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import xxhash

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


def derive(*parts: object) -> int:
    """63 bits that follow from the parts. Stored runs depend on it, so it can never change."""
    return xxhash.xxh3_64_intdigest(" ".join(map(str, parts)).encode()) >> 1


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    """Seeds Python's, NumPy's and PyTorch's own generators."""
    random.seed(seed)
    # From equal words, both would draw the same numbers.
    np.random.seed(derive(seed, "numpy") & 0xFFFFFFFF)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def seed_each(generators: Iterable[Any], seed: int) -> None:
    for index, generator in enumerate(generators):
        own = derive(seed, index)
        if isinstance(generator, torch.Generator):
            generator.manual_seed(own)
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(own & 0xFFFFFFFF)


def find_generators(*holders: object) -> list[Any]:
    """Those that the holders keep in attributes, as a dataset or its transforms may."""
    return list(_search(holders, depth=8, seen=set()))


def _search(items: Iterable[object], depth: int, seen: set[int]) -> Iterator[Any]:
    most_items = 256  # A longer collection is the data itself.
    for item in items:
        if id(item) in seen or isinstance(item, type | types.ModuleType | random.SystemRandom):
            continue
        seen.add(id(item))
        if isinstance(item, _GENERATORS):
            yield item
            continue
        inner = item if isinstance(item, dict | list | tuple) else getattr(item, "__dict__", ())
        if depth > 0 and len(inner) <= most_items:
            yield from _search(
                inner.values() if isinstance(inner, dict) else inner, depth - 1, seen
            )
