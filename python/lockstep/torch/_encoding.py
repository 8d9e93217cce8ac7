"""State as JSON and tensors, with no pickle, and with every type kept.

Plain JSON would turn the keys of `MultiStepLR`'s Counter into text, and it would never decay again.
So whatever is not None, a bool, a number, a string or a list becomes an object with its "type".
"""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lockstep._errors import InputError

_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}
_COLLECTIONS: dict[str, Any] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "Size": torch.Size,
}
_FACTORIES: dict[str, Any] = {"dict": dict, "list": list, "set": set, "int": int, "float": float}


def is_persistable(name: object) -> bool:
    """The rule of checkpoint/persistability.h: the marker may be anywhere in a name."""
    return "__non_persistable" not in str(name)


class Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        """By entry, those that the nodes so far name. They are the originals, and not copies."""
        self._entries: dict[tuple[Any, ...], str] = {}

    def encode(self, value: Any, path: str) -> Any:
        """Raises an InputError, which names the path, for a value that cannot be stored."""
        kind = type(value)
        name = kind.__name__
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": name, "value": str(value)}
        if kind is list:
            return [self.encode(item, f"{path}.{index}") for index, item in enumerate(value)]
        if kind is _COLLECTIONS.get(name):
            return {"type": name, "items": self.encode(list(value), path)}
        if kind is collections.deque:
            return {"type": name, "items": self.encode(list(value), path), "most": value.maxlen}
        if kind is _MAPPINGS.get(name):
            return {"type": name, "items": self._items(value, path)}
        if kind is collections.defaultdict and value.default_factory in _FACTORIES.values():
            factory = value.default_factory.__name__
            return {"type": name, "items": self._items(value, path), "factory": factory}
        if kind is bytes:
            return {"type": name, "value": value.hex()}
        if kind in (torch.dtype, torch.device):
            return {"type": name, "value": str(value).removeprefix("torch.")}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            content = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
            shape = list(value.shape) if isinstance(value, np.ndarray) else None
            entry = self._tensor(content, path)
            return {"type": "numpy", "dtype": value.dtype.str, "shape": shape, "bytes": entry}
        if kind in (torch.Tensor, torch.nn.Parameter):
            if value.layout in (torch.strided, torch.sparse_coo) and not value.is_quantized:
                return self._tensor(value.detach(), path)
            name = f"tensor of {value.layout} and {value.dtype}"
        raise InputError(
            f"{path} is a {name}, which a checkpoint cannot hold: it has no pickle. Keep tensors, "
            "numbers and text there, in dicts and lists; or put __non_persistable into its name"
        )

    def _items(self, mapping: Mapping[Any, Any], path: str) -> list[Any]:
        return [
            [self.encode(key, path), self.encode(value, f"{path}.{key}")]
            for key, value in mapping.items()
            if is_persistable(key)
        ]

    def _tensor(self, tensor: torch.Tensor, path: str) -> dict[str, Any]:
        if tensor.is_sparse:  # As it is, since adding up its rows would round.
            parts = [tensor._indices(), tensor._values(), tensor.shape, tensor.is_coalesced()]
            return {"type": "sparse", "parts": self.encode(parts, path)}
        if tensor.is_complex():
            return {"type": "complex", "parts": self._tensor(torch.view_as_real(tensor), path)}
        # Tied weights are stored once.
        identity = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if identity not in self._entries:
            while path in self.tensors:
                path += "'"
            self._entries[identity] = path
            self.tensors[path] = tensor
        node = {"type": "tensor", "entry": self._entries[identity], "on_gpu": tensor.is_cuda}
        if not tensor.is_contiguous():
            node["strides"] = list(torch.empty_like(tensor, device="meta").stride())
        return node


class Decoder:
    def __init__(self, tensors: Mapping[str, torch.Tensor], gpu: torch.device) -> None:
        """What was on a GPU goes to `gpu`, which may be the CPU."""
        self._tensors = tensors
        self._gpu = gpu

    def decode(self, node: Any, current: Any = None) -> Any:
        """What was not persistable is taken from the same place in `current`."""
        if isinstance(node, list):
            now = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
            return [self.decode(item, now.get(index)) for index, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        name = node["type"]
        if name in _COLLECTIONS:
            return _COLLECTIONS[name](self.decode(node["items"], current))
        if name in _MAPPINGS:
            return _MAPPINGS[name](self._items(node, current))
        match name:
            case "defaultdict":
                factory = _FACTORIES[node["factory"]]
                return collections.defaultdict(factory, self._items(node, current))
            case "deque":
                return collections.deque(self.decode(node["items"]), node["most"])
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes.fromhex(node["value"])
            case "dtype":
                return getattr(torch, node["value"])
            case "device":
                return self._gpu if node["value"].startswith("cuda") else torch.device("cpu")
            case "numpy":
                array = self.decode(node["bytes"]).numpy().view(node["dtype"])
                return array[0] if node["shape"] is None else array.reshape(node["shape"])
            case "complex":
                return torch.view_as_complex(self.decode(node["parts"]))
            case "sparse":
                *parts, is_coalesced = self.decode(node["parts"])
                return torch.sparse_coo_tensor(
                    *parts, is_coalesced=is_coalesced, check_invariants=True
                )
        stored = self._tensors[node["entry"]]
        device = self._gpu if node["on_gpu"] else "cpu"
        strides = node.get("strides", stored.stride())
        fresh = torch.empty_strided(stored.shape, strides, dtype=stored.dtype, device=device)
        return fresh.copy_(stored)

    def _items(self, node: dict[str, Any], current: Any) -> dict[Any, Any]:
        now = current if isinstance(current, Mapping) else {}
        items = {}
        for encoded, value in node["items"]:
            key = self.decode(encoded)
            items[key] = self.decode(value, now.get(key))
        return items | {key: value for key, value in now.items() if not is_persistable(key)}
