"""The reference workloads: their sizes, and each as a config for `trainer`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Lengths:
    """A log-normal distribution, rounded and kept within 1 and `cap`."""

    median: int
    sigma: float
    cap: int


@dataclass(frozen=True)
class Workload:
    name: str
    architecture: Literal["bag", "slots", "bilstm", "lm"]
    table_rows: int
    width: int
    lengths: Lengths
    classes: int
    dropout: float
    batch_size: int
    # Enough for the touched rows of a large table to outgrow the CPU's caches.
    batches: int
    learning_rate: float
    # Steps between two lines of metrics.jsonl on a CPU: so many that a line costs nothing.
    log_every: int
    optimizer: Literal["sgd", "adam"] = "sgd"
    clip_norm: float | None = None
    slots: int = 1
    hidden_units: tuple[int, ...] = ()
    lstm_layers: int = 0

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes


BAG = Workload(
    name="bag",
    architecture="bag",
    table_rows=2**20,
    width=64,
    lengths=Lengths(22, 0.6, 256),
    classes=45,
    dropout=0.1,
    batch_size=1024,
    batches=128,
    learning_rate=1.0,
    log_every=50,
)
SLOTS = Workload(
    name="slots",
    architecture="slots",
    table_rows=2**22,
    width=16,
    lengths=Lengths(2, 0.9, 64),
    classes=2,
    dropout=0.1,
    batch_size=4096,
    batches=16,
    learning_rate=0.1,
    log_every=2,
    slots=26,
    hidden_units=(512, 256, 128),
)
BILSTM = Workload(
    name="bilstm",
    architecture="bilstm",
    table_rows=30_000,
    width=256,
    lengths=Lengths(11, 0.6, 64),
    classes=45,
    dropout=0.3,
    batch_size=128,
    batches=128,
    learning_rate=0.001,
    log_every=1,
    optimizer="adam",
    lstm_layers=2,
)
LM = Workload(
    name="lm",
    architecture="lm",
    table_rows=10_000,
    width=650,
    lengths=Lengths(35, 0, 35),
    classes=10_000,
    dropout=0.5,
    batch_size=20,
    batches=128,
    learning_rate=1.0,
    log_every=1,
    clip_norm=0.25,
    lstm_layers=2,
)
WORKLOADS = (BAG, SLOTS, BILSTM, LM)

# Large enough that the table's updates show in the loss within a few steps.
TABLE_INIT_RANGE = 0.5


def column_names(workload: Workload) -> list[str]:
    return [f"s{slot}" for slot in range(workload.slots)]


def config_text(workload: Workload, train: Path, valid: Path) -> str:
    """A job that neither evaluates, saves nor ends until it is told to."""
    layers = "\n".join(f"  layer {{ {layer} }}" for layer in _layers(workload))
    loss = "BINARY_CROSS_ENTROPY" if workload.outputs == 1 else "CROSS_ENTROPY"
    clip = f" clip_norm: {workload.clip_norm}" if workload.clip_norm else ""
    return f"""\
data {{
  train: "{train}"
  valid: "{valid}"
  {_input_settings(workload)}
}}
model {{
{layers}
  loss: {loss}
}}
optimizer {{ {workload.optimizer} {{}} learning_rate: {workload.learning_rate}{clip} }}
train {{
  mode: STATIC
  batch_size: {workload.batch_size}
  log_every: {workload.log_every}
  epochs: 1000000
  eval_every: 1000000000
}}
checkpoint {{ every_seconds: 0 keep: 1 }}
"""


def _input_settings(workload: Workload) -> str:
    buckets = f"buckets: {workload.table_rows}"
    if workload.architecture == "lm":
        return (
            'format: TEXT feature { name: "text" text { tokenizer: WHITESPACE min_count: 1 } } '
            f"next_token {{ window: {workload.lengths.cap} }}"
        )
    if workload.architecture == "slots":
        ids = f'columns: {column_names(workload)} shared: true separator: " " {buckets}'
        return f'feature {{ name: "slots" ids {{ {ids} }} }}'
    return f'feature {{ name: "s0" text {{ {buckets} }} }}'


def _layers(workload: Workload) -> list[str]:
    """The names are those of the peer's modules, so that weights load by their keys."""
    table = f'name: "table" embedding {{ dim: {workload.width} init_range: {TABLE_INIT_RANGE} }}'
    dropout = f"dropout {{ rate: {workload.dropout} }}"
    output = 'name: "output" linear {}'
    stack = f"units: {workload.width} layers: {workload.lstm_layers} dropout: {workload.dropout}"
    match workload.architecture:
        case "bag":
            return [table, "sequence_pool { pooltype: AVERAGE }", dropout, output]
        case "slots":
            layers = [table, "sequence_pool { pooltype: SUM }", "flatten {}"]
            for index, units in enumerate(workload.hidden_units):
                hidden = f'name: "hidden_{index}" linear {{ units: {units} activation: RELU }}'
                layers += [hidden, dropout]
            return [*layers, output]
        case "bilstm":
            lstm = f'name: "lstm" lstm {{ {stack} bidirectional: true }}'
            return [table, lstm, "sequence_pool { pooltype: MAX }", output]
        case "lm":
            return [table, dropout, f'name: "lstm" lstm {{ {stack} }}', dropout, output]
