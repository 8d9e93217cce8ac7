"""With FAULTS=kill,freeze,deadlock, rank 1 meets one of those in each attempt, at a later step."""

import os
import signal
import threading

import torch.distributed as dist


def strike(step):
    faults = os.environ.get("FAULTS", "").split(",")
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    if os.environ["RANK"] != "1" or attempt >= len(faults) or step != 6 + 4 * attempt:
        return
    if faults[attempt] == "deadlock":
        threading.Event().wait()
    elif faults[attempt]:
        os.kill(os.getpid(), {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[faults[attempt]])


def exit_without_a_fault():
    """Skips Python's shutdown, in which a thread of gloo may ask for the GIL and abort the process.

    See pytorch/pytorch#190489.
    """
    dist.barrier()
    os._exit(0)
