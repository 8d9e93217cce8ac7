"""Lockstep from Python: train from a config, use a trained model, and report to the launcher.

`lockstep.torch` gives a PyTorch script exact resume. Importing this package loads no PyTorch and no
compiled code.
"""

from lockstep._board import busy, progress
from lockstep._errors import DivergedError, Error, InputError, StoppedError
from lockstep._model import Model
from lockstep._train import train

__all__ = [
    "DivergedError",
    "Error",
    "InputError",
    "Model",
    "StoppedError",
    "busy",
    "progress",
    "train",
]
