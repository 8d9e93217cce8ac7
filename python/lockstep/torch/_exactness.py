"""What decides the bits besides the lanes. It is pinned, watched, or refused with the way round."""

import gc
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._dynamo
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.data import DataLoader, IterableDataset

from lockstep._errors import InputError
from lockstep.torch._digest import digest
from lockstep.torch._encoding import is_persistable
from lockstep.torch._state import TrainingState, plain_name

_OR_INEXACT = "; or pass exact=False, and the bits will depend on the number of ranks"


def check_dataset(dataset: object) -> None:
    if isinstance(dataset, DataLoader):
        raise InputError("Run takes the DataLoader's dataset, and its collate_fn and num_workers")
    is_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if isinstance(dataset, IterableDataset) or not is_indexed:
        raise InputError(
            "an IterableDataset, or any other stream, cannot be resumed or dealt to lanes. Give a "
            "Dataset with __len__ and __getitem__, such as windows of a memory-mapped file"
        )


def check_model(state: TrainingState, exact: bool) -> None:
    for name, module in state.model.named_modules():
        kinds = {kind.__name__ for kind in type(module).__mro__}
        if kinds & {"FullyShardedDataParallel", "FSDPModule"}:
            raise InputError(
                "FSDP is not supported: each rank must hold the whole model. For a sharded one, "
                "keep your own loop under the launcher, and call lockstep.progress"
            )
        if wrapper := kinds & {"DistributedDataParallel", "DataParallel"}:
            raise InputError(f"Run sums the gradients itself; take {min(wrapper)} off the model")
        if isinstance(module, nn.SyncBatchNorm):
            raise InputError(
                f"{name} is a SyncBatchNorm, which needs all ranks in one forward pass. Use "
                "GroupNorm, or BatchNorm with exact=False"
            )
        if exact and getattr(getattr(module, "dynamo_ctx", None), "_dynamic", None):
            raise InputError(
                "with torch.compile(dynamic=True), kernels depend on the shapes that a rank met "
                f"first. Leave it out, and pad batches to a few shapes{_OR_INEXACT}"
            )
    for name, parameter in state.parameters.items():
        if nn.parameter.is_lazy(parameter):
            raise InputError(f"{name} is lazy; run one batch through the model first")
        if type(parameter).__name__ == "DTensor":
            raise InputError(f"{name} is a DTensor; FSDP and tensor parallelism are not supported")
        if parameter.requires_grad and not is_persistable(name):
            raise InputError(f"{name} is trained, and so cannot be __non_persistable")
        if parameter.device != state.device or state.device.type not in ("cpu", "cuda"):
            raise InputError(
                f"{name} is on {parameter.device}; a rank's weights must all be on the CPU, or on "
                "one CUDA device"
            )


def _listed(state: TrainingState) -> set[int]:
    """The `id` of what is in `state`, and of the schedulers within those."""
    found, pending = set(), list(state.extras.values())
    while pending:
        each = pending.pop()
        found.add(id(each))
        pending += getattr(each, "_schedulers", [])
    return found


def check_nothing_is_forgotten(state: TrainingState) -> None:
    """A scheduler or a GradScaler that is not saved would start again at each resume."""
    listed = _listed(state)

    def forgotten() -> list[str]:
        kinds = (LRScheduler, ReduceLROnPlateau, torch.amp.GradScaler)
        # isinstance would wake lazy modules and dead proxies.
        found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
        return [
            type(each).__name__
            for each in found
            if id(each) not in listed
            and (
                getattr(each, "optimizer", None) in state.optimizers
                or getattr(each, "_scale", None) is not None
            )
        ]

    if forgotten():
        gc.collect()  # It may be what an earlier cell of a notebook has dropped.
        for name in forgotten():
            raise InputError(
                f"a {name} is in use and would not be saved; give it a name of its own in `state`"
            )


def numerics(device: torch.device) -> dict[str, str]:
    """What the bits depend on, and cannot be pinned."""
    if device.type == "cuda":
        return {
            "PyTorch": torch.__version__,
            "device": torch.cuda.get_device_name(device),
            "cuDNN": str(torch.backends.cudnn.version()),  # type: ignore[no-untyped-call]
        }
    kind = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"
    return {"PyTorch": torch.__version__, "device": kind}


@contextmanager
def _setting(holder: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


@contextmanager
def pinned(threads: int, exact: bool) -> Iterator[None]:
    """Holds PyTorch to kernels whose results repeat."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        torch.set_num_threads(threads)
        torch.use_deterministic_algorithms(True, warn_only=not exact)
        # It costs a pass over each new tensor, and helps only code that reads what it never set.
        undo.enter_context(_setting(torch.utils.deterministic, "fill_uninitialized_memory", False))
        undo.enter_context(_setting(torch.backends.cudnn, "benchmark", False))
        if exact:
            # Otherwise a shape's kernel, or whether it gets one, depends on the shapes before it.
            dynamo = torch._dynamo.config
            undo.enter_context(_setting(dynamo, "automatic_dynamic_shapes", False))
            undo.enter_context(_setting(dynamo, "fail_on_recompile_limit_hit", True))
            undo.enter_context(_setting(dynamo, "recompile_limit", max(dynamo.recompile_limit, 64)))
        yield


class ForwardWatch:
    """Finds a tensor that lanes change. Each rank would change it by its own lanes alone."""

    def __init__(self, model: nn.Module) -> None:
        places = [
            (plain_name(f"{prefix}.{key}".removeprefix(".")), module, holder, key)
            for prefix, module in model.named_modules()
            for holder in (module._buffers, module._parameters)
            for key in holder
        ]
        self._places = [place for place in places if is_persistable(place[0])]

    def look(self, at_values: bool) -> list[Any]:
        """PyTorch counts most writes to a tensor, but not those through `.data`."""
        marks: list[Any] = []
        for _, module, holder, key in self._places:
            tensor = holder.get(key)
            content = digest(tensor) if at_values and holder is module._buffers else None
            marks.append(tensor if tensor is None else (id(tensor), tensor._version, content))
        return marks

    def first_change(self, before: list[Any], at_values: bool) -> int | None:
        after = self.look(at_values)
        return next((index for index, mark in enumerate(before) if mark != after[index]), None)

    def refusal(self, index: int) -> InputError:
        name, module, holder, _ = self._places[index]
        if isinstance(module, nn.modules.batchnorm._NormBase):
            cure = "Use GroupNorm or LayerNorm, or freeze its statistics with .eval()"
        elif holder is module._buffers:
            cure = "Change it after the lanes, or if it is a cache, name it __non_persistable"
        else:
            cure = "Change it after the lanes"
        what = "buffer" if holder is module._buffers else "weight"
        return InputError(
            f"the {what} {name} of a {type(module).__name__} changes in the forward pass, and so "
            f"differs between ranks. {cure}{_OR_INEXACT}"
        )

    def saved_buffers(self) -> list[torch.Tensor]:
        return [
            tensor
            for _, module, holder, key in self._places
            if holder is module._buffers and key not in module._non_persistent_buffers_set
            if (tensor := holder.get(key)) is not None
        ]


class ReplicaWatch:
    """Finds what a script changes on some ranks only, as after an evaluation on rank 0."""

    _CAUSES = (
        "the ranks' learning rates differ. Step a scheduler on all ranks, with the same arguments",
        "the ranks differ in which weights are frozen. Call requires_grad_() on all of them",
        "the ranks' models differ in train() and eval(). Call train() again after an evaluation",
        "the ranks' weights have drifted apart. Whatever changes them must happen on all ranks",
    )
    MARKS = len(_CAUSES)

    def __init__(self, state: TrainingState, exact: bool) -> None:
        self._state = state
        self._exact = exact
        self._modules = list(state.model.modules())
        self._weights = list(state.parameters.values())

    def marks(self, step: int, has_lanes: bool) -> list[float]:
        """A hash for each cause, or 0 where this rank cannot tell. Weights are sampled in turn."""
        groups = [group for each in self._state.optimizers for group in each.param_groups]
        sample = self._weights[step % len(self._weights)].detach().flatten()
        values = [
            str([float(group.get("lr") or 0) for group in groups]),
            bytes(weight.requires_grad for weight in self._weights),
            # A script may call train() within its lanes.
            bytes(module.training for module in self._modules)
            if self._exact and has_lanes
            else None,
            sample[:: len(sample) // 1024 + 1] if self._exact else None,
        ]
        return [0 if value is None else int(digest(value)[:12], 16) for value in values]

    def check(self, step: int, ranks: list[list[float]]) -> None:
        for cause, *marks in zip(self._CAUSES, *ranks, strict=True):
            if len(set(marks) - {0}) > 1:
                raise InputError(f"in step {step}, {cause}")
