"""What all rows share: the settings, a scratch folder, and how each side is started."""

import itertools
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .generator import Dataset, write_dataset
from .peer.job import Job
from .run import Run
from .transformer_workloads import TransformerWorkload
from .workloads import Workload

# The checkout, or the unpacked bundle.
ROOT = Path(__file__).resolve().parents[2]

# GPU steps are so much shorter that lines must be rarer to stay free.
_GPU_LOG_FACTOR = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass
class Bench:
    programs: Path
    scratch: Path
    device: str
    precision: str
    threads: int
    rounds: int
    seconds: float
    # Times the step against one variant of the peer, and leaves out the memory.
    quick: bool = False
    _datasets: dict[Workload, Dataset] = field(default_factory=dict)
    _serial_numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def long_rounds(self) -> int:
        """For rows whose every round starts new processes and takes many seconds."""
        return (self.rounds + 2) // 3

    def new_path(self) -> Path:
        return self.scratch / str(next(self._serial_numbers))

    def dataset(self, workload: Workload) -> Dataset:
        if workload not in self._datasets:
            self._datasets[workload] = write_dataset(workload, self.new_path())
        return self._datasets[workload]

    def log_every(self, workload: Workload | TransformerWorkload) -> int:
        return workload.log_every * (_GPU_LOG_FACTOR if self.device == "cuda" else 1)

    def start_ours(
        self, config: Path, *arguments: str, ranks: int | None = None, folder: Path | None = None
    ) -> Run:
        """Starts `trainer`, or with `ranks`, `launcher` with one thread for each."""
        folder = folder or self.new_path()
        if ranks is None:
            command = [f"{self.programs}/trainer", f"--threads={self.threads}"]
        else:
            command = [f"{self.programs}/launcher", f"--nproc={ranks}", "--threads=1"]
        command += [f"--config={config}", f"--run_dir={folder}", f"--device={self.device}"]
        if self.precision != "fp32":
            command.append(f"train.precision={self.precision.upper()}")
        variables = {"LD_LIBRARY_PATH": _nvidia_library_path()} if self.device == "cuda" else {}
        return Run([*command, *arguments], folder, variables)

    def start_training_peer(self, job: Job) -> Run:
        return self.start_peer("train", job.save(self.new_path()), variables=job.variant.variables)

    def start_peer(
        self,
        module: str,
        *arguments: str,
        ranks: int | None = None,
        variables: dict[str, str] | None = None,
    ) -> Run:
        """Starts a module of `peer`, or with `ranks`, torchrun with one thread for each."""
        folder = self.new_path()
        command = [sys.executable]
        if ranks is not None:
            command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
            command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
            command += ["--local-addr=127.0.0.1", "--max-restarts=1"]
        command += ["-m", f"harness.peer.{module}", str(folder), *arguments]
        variables = (variables or {}) | {
            "PYTHONPATH": _joined_path("PYTHONPATH", [ROOT / "benchmarks"]),
            "OMP_NUM_THREADS": str(self.threads if ranks is None else 1),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        return Run(command, folder, variables)


def _joined_path(variable: str, more: list[Path]) -> str:
    return os.pathsep.join(filter(None, [os.environ.get(variable), *map(str, more)]))


def _nvidia_library_path() -> str:
    """Lets `trainer` open the peer's own cuBLASLt, or else a toolkit's."""
    of_pip = [folder for site in sys.path for folder in Path(site).glob("nvidia/*/lib")]
    return _joined_path("LD_LIBRARY_PATH", [*of_pip, *Path("/usr/local").glob("cuda*/lib64")])
