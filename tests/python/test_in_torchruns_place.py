"""Real PyTorch scripts under the launcher. tests/e2e/script_test.cc has its flags."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support import SCRIPTS, call, status_of
from torch_support import assert_same_bits

FLAGS = (
    "--nnodes=1",
    "--nproc-per-node",
    "2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=localhost:0",
)
TORCHRUN = ("torchrun", "--local-addr=127.0.0.1")


@pytest.mark.parametrize("name", ["plain_ddp.py", "hf_trainer.py", "lightning_fit.py"])
def test_a_script_gives_torchruns_weights_through_a_kill_a_freeze_and_a_deadlock(name):
    script = SCRIPTS / name
    call(*TORCHRUN, *FLAGS, script, "theirs")
    expected = torch.load("theirs/weights.pt")
    launcher = ("launcher", "--hang_timeout=6", "--grace=1", *FLAGS)

    told = call(*launcher, script, "unchanged", variables={"FAULTS": "kill,freeze"}).stderr
    assert "was killed by SIGKILL" in told and "was frozen by a signal" in told
    assert_same_bits(torch.load("unchanged/weights.pt"), expected)

    # Each save resets the count, so one restart in a row is enough for two faults.
    reporting = ("--max-restarts=1", "--run_dir=run", script, "reporting", "--callback")
    told = call(*launcher, *reporting, variables={"FAULTS": "kill,deadlock"}).stderr
    assert "no rank got further for 6 s" in told
    assert status_of("run")["restarts"] == 2
    assert_same_bits(torch.load("reporting/weights.pt"), expected)


def test_the_first_failure_is_shown_last_and_recorded():
    Path("train.py").write_text("""
import torch, torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        raise KeyError("rate")
    dist.all_reduce(torch.ones(1))

main()
""")
    words = ("launcher", "--nproc_per_node=2", "--max_restarts=0", "--log_dir=logs", "train.py")
    told = call(*words, code=1, variables={"TORCHELASTIC_ERROR_FILE": "error.json"}).stderr
    report = told[told.rindex("error: rank 1 on") :]
    assert "Traceback (most recent call last):" in report
    assert report.endswith("""    raise KeyError("rate")\nKeyError: 'rate'\n""")
    for file in (Path("error.json"), *Path("logs").glob("*/attempt_0/1/error.json")):
        assert "KeyError: 'rate'" in json.loads(file.read_text())["message"]["message"]


def test_a_script_needs_no_mpi_runs_in_this_python_and_keeps_its_store_on_loopback():
    Path("train.py").write_text("""
import os, socket, sys
print(sys.prefix)
if os.environ["RANK"] == "0":
    with socket.socket() as store:
        store.bind(("", int(os.environ["MASTER_PORT"])))
        print(store.getsockname()[0])
""")
    launcher = Path(shutil.which("launcher"))
    told = call(launcher, "--nproc-per-node=2", "train.py", variables={"PATH": ""}).stdout
    assert sorted(told.split()) == sorted(2 * [str(launcher.parents[1])] + ["127.0.0.1"])


def test_busy_work_is_no_hang():
    Path("train.py").write_text("""
import time, lockstep
with lockstep.busy():
    pass
time.sleep(2)
lockstep.progress(1)
with lockstep.busy():
    time.sleep(2.5)
lockstep.progress(2)
print("survived")
time.sleep(100)
""")
    done = call("launcher", "--hang_timeout=1", "--max-restarts=0", "train.py", code=1)
    assert done.stdout == "survived\n"
    assert "in training, after step 2: is stuck" in done.stderr
