"""Hashes of tensors, and of what a dataset returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import xxhash


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a contiguous tensor, in which a dimension of size 1 may have any stride."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def digest(value: Any, *, roughly: bool = False) -> str:
    """`roughly` leaves out the low bits of floats, in which two kinds of CPU may differ.

    An object of an unknown kind counts by its type alone.
    """
    if hasattr(value, "__array_interface__"):  # Of NumPy, or an image.
        array = np.asarray(value)
        value = array.tolist() if array.dtype.kind in "OUS" else array
        if isinstance(value, np.ndarray) and roughly and array.dtype.kind == "f":
            value = torch.from_numpy(array.astype(np.float32))
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    content: Any = type(value).__name__.encode()
    if isinstance(value, np.ndarray):
        content = value.tobytes()
    elif isinstance(value, torch.Tensor) and value.is_sparse:
        value = value.coalesce()
        return digest([value.indices(), value.values()], roughly=roughly)
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        value = value.detach().cpu().resolve_conj()
        if roughly and value.is_floating_point():
            value = value.bfloat16()
        content = bytes_of(value.contiguous()).numpy()
    elif isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        content = " ".join(digest(item, roughly=roughly) for item in items).encode()
    elif isinstance(value, str | bytes | int | float):
        content = ascii(f"{value:.3g}" if roughly and isinstance(value, float) else value).encode()
    return xxhash.xxh3_64_hexdigest(content)
