"""What a checkpoint holds of the script's objects, and putting it back into them."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from lockstep._errors import InputError
from lockstep.torch._encoding import Decoder, Encoder, is_persistable
from lockstep.torch._store import Checkpoint, read_newest


def plain_name(name: str) -> str:
    """Without what `torch.compile` adds, so that it can be turned on or off between attempts."""
    return name.replace("_orig_mod.", "")


def _layers_of(holder: nn.Module, path: str) -> dict[str, nn.Module]:
    """A compiled module gives way to the one that it wraps."""
    layers = holder.named_modules(prefix=path)
    return {plain_name(f"{name}.").removesuffix("."): layer for name, layer in layers}


def _settings_of(layer: nn.Module) -> dict[str, Any]:
    """Those that its class declares, such as Dropout's p. Other attributes may differ by process."""
    declared = getattr(type(layer), "__constants__", ())
    return {
        key: value
        for key, value in vars(layer).items()
        if key in declared and key != "inplace" and isinstance(value, int | float | str | None)
    }


class TrainingState:
    def __init__(
        self, model: nn.Module, optimizers: Sequence[Optimizer], extras: dict[str, Any]
    ) -> None:
        self.model = model
        self.optimizers = optimizers
        self.extras = extras
        self.parameters: dict[str, torch.Tensor] = {
            plain_name(name): parameter for name, parameter in model.named_parameters()
        }
        """The model's, and those that only an optimizer has, such as a loss's temperature."""
        known = {id(parameter) for parameter in self.parameters.values()}
        outside = {id(each): each for each in self.optimized() if id(each) not in known}
        self._outside = list(outside.values())
        self.parameters |= {f"parameters.{i}": each for i, each in enumerate(self._outside)}
        if not self.parameters:
            raise InputError("the model has no weight to train")
        self.device = next(iter(self.parameters.values())).device
        self._first_flags: dict[str, Any] = {}

    def flags(self) -> dict[str, tuple[Any, str]]:
        """What no state_dict has: layers' modes and settings, and weights' `requires_grad`."""
        found: dict[str, tuple[Any, str]] = {}
        for path, holder in self._all().items():
            if isinstance(holder, nn.Module):
                for name, layer in _layers_of(holder, path).items():
                    for key in ("training", *_settings_of(layer)):
                        found[f"{name}.{key}"] = (layer, key)
        for name, parameter in self.parameters.items():
            found[f"{name}.requires_grad"] = (parameter, "requires_grad")
        return found

    def note_first_flags(self) -> None:
        """Only flags that the loop changes are saved, so an edit of the script's start counts."""
        self._first_flags = self._first_flags or {
            name: getattr(*place) for name, place in self.flags().items()
        }

    def changed_flags(self) -> dict[str, Any]:
        now = {name: getattr(*place) for name, place in self.flags().items()}
        return {name: flag for name, flag in now.items() if flag != self._first_flags.get(name)}

    def optimized(self) -> Iterator[torch.Tensor]:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                yield from group["params"]

    def tables(self) -> set[int]:
        """The `id` of each weight that is set to get sparse gradients."""
        kinds = (nn.Embedding, nn.EmbeddingBag)
        return {id(m.weight) for m in self.model.modules() if isinstance(m, kinds) and m.sparse}

    def replicated(self) -> Iterator[torch.Tensor]:
        """All that ranks must start with alike. That includes a copy, such as an average."""
        yield from self._outside
        for holder in (self.model, *self.extras.values()):
            if isinstance(holder, nn.Module):
                yield from (*holder.parameters(), *holder.buffers())

    def hyperparameters(self) -> dict[str, str]:
        """Of the optimizers and the layers: {"lr of group 0": "0.1", "model.2.p": "0.5"}."""
        groups = [(each, group) for each in self.optimizers for group in each.param_groups]
        found = {}
        for index, (optimizer, group) in enumerate(groups):
            found[f"optimizer of group {index}"] = type(optimizer).__name__
            # A scheduler has moved the rate itself. The last two only choose a kernel.
            values = {**group, "lr": group.get("initial_lr", group.get("lr"))}
            for key in values.keys() - {"initial_lr", "foreach", "fused"}:
                if isinstance(values[key], int | float | tuple):
                    found[f"{key} of group {index}"] = str(values[key])
        for name, layer in _layers_of(self.model, "model").items():
            found[name] = type(layer).__name__
            found |= {f"{name}.{key}": str(value) for key, value in _settings_of(layer).items()}
        return found

    def encode(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """A node for each object, and the tensors that those name, which are not copied."""
        encoder = Encoder()
        nodes = {path: encoder.encode(_state_of(each), path) for path, each in self._all().items()}
        return nodes, encoder.tensors

    @torch.no_grad()
    def load(self, checkpoint: Checkpoint) -> None:
        nodes, objects = checkpoint.manifest["state"], self._all()
        if nodes.keys() != objects.keys():
            raise InputError(
                f"{checkpoint.path} holds {', '.join(nodes)}, and this run has "
                f"{', '.join(objects)}; give the same `state`, or use another run directory"
            )
        decoder = Decoder(checkpoint.tensors, self.device)
        filled = {each.data_ptr() for each in self.replicated() if each.layout == torch.strided}
        for path, each in objects.items():
            stored = decoder.decode(nodes[path], _state_of(each))
            try:
                if path == "parameters":
                    for parameter, value in zip(each, stored, strict=True):
                        parameter.copy_(value)
                elif not _load_into(each, stored):
                    self.extras[path.removeprefix("state.")] = _refill(each, stored, filled)
            except (RuntimeError, ValueError) as error:
                raise InputError(f"{path} does not fit {checkpoint.path}: {error}") from error
        places = self.flags()
        for name, flag in checkpoint.manifest["flags"].items():
            if name in places:
                holder, attribute = places[name]
                setattr(holder, attribute, flag)
                self._first_flags[name] = object()  # Equal to nothing, so the next save has it too.

    def _all(self) -> dict[str, Any]:
        """A scheduler loads after its optimizer."""
        objects: dict[str, Any] = {"model": self.model, "parameters": self._outside}
        objects |= {f"optimizer.{index}": each for index, each in enumerate(self.optimizers)}
        extras = {f"state.{name}": each for name, each in self.extras.items()}
        return objects | {path: each for path, each in extras.items() if is_persistable(path)}


def _state_of(holder: Any) -> Any:
    if isinstance(holder, nn.Module):
        return {plain_name(key): value for key, value in holder.state_dict().items()}
    if isinstance(holder, torch.Generator):
        return holder.get_state()
    return holder.state_dict() if hasattr(holder, "state_dict") else holder


def _load_into(holder: Any, stored: Any) -> bool:
    """False for a plain value."""
    if isinstance(holder, nn.Module):
        whole = holder.state_dict()  # It carries the modules' versions.
        key_of = {plain_name(key): key for key in whole}
        whole.clear()
        whole.update({key_of.get(name, name): value for name, value in stored.items()})
        holder.load_state_dict(whole)
    elif isinstance(holder, Optimizer):
        _load_optimizer(holder, stored)
    elif isinstance(holder, torch.Generator):
        holder.set_state(stored)
    elif hasattr(holder, "load_state_dict"):
        holder.load_state_dict(stored)
    else:
        return False
    return True


def _refill(current: Any, stored: Any, filled: set[int]) -> Any:
    """Keeps each tensor and container that it can, since the script may know it by another name.

    `filled` has the addresses of tensors that have their values. A script's "best weights" may start
    as the model's own, and must not be written over those.
    """
    if isinstance(current, torch.Tensor) and isinstance(stored, torch.Tensor):
        kinds = {(each.shape, each.dtype, each.device, each.layout) for each in (current, stored)}
        if len(kinds) > 1 or current.layout != torch.strided:
            return stored
        if current.data_ptr() in filled:
            return current if torch.equal(current, stored) else stored
        filled.add(current.data_ptr())
        return current.copy_(stored)
    if type(current) is not type(stored):
        return stored
    if isinstance(stored, list | tuple):
        items = [_refill(old, new, filled) for old, new in zip(current, stored)]
        stored = type(stored)([*items, *stored[len(items) :]])
    elif isinstance(stored, dict):
        stored = {key: _refill(current.get(key), value, filled) for key, value in stored.items()}
    if not isinstance(current, dict | set | list | deque):
        return stored
    current.clear()
    (current.update if isinstance(current, dict | set) else current.extend)(stored)
    return current


def _load_optimizer(optimizer: Optimizer, stored: Mapping[str, Any]) -> None:
    optimizer.load_state_dict(dict(stored))
    # That has cast each tensor to its parameter's dtype, which rounds FP32 state of BF16 weights.
    for group, saved in zip(optimizer.param_groups, stored["param_groups"], strict=True):
        for parameter, index in zip(group["params"], saved["params"], strict=True):
            for key, value in stored["state"].get(index, {}).items():
                loaded = optimizer.state[parameter].get(key)
                if isinstance(loaded, torch.Tensor) and loaded.dtype != value.dtype:
                    optimizer.state[parameter][key] = value


def load_weights(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The model's `state_dict`, on the CPU, from a checkpoint or from a run's newest one."""
    checkpoint = read_newest(Path(path))
    decoder = Decoder(checkpoint.tensors, torch.device("cpu"))
    weights: dict[str, Any] = decoder.decode(checkpoint.manifest["state"]["model"])
    return weights
