"""A DDP script that saves and resumes by itself: plain_ddp.py FOLDER [--callback]."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from faults import exit_without_a_fault, strike

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
done = 0
if (folder / "last.pt").exists():
    done, weights = torch.load(folder / "last.pt")
    model.load_state_dict(weights)
for step in range(done + 1, 21):
    strike(step)
    torch.manual_seed(2 * step + dist.get_rank())
    x = torch.randn(8, 4)
    optimizer.zero_grad()
    (model(x) - x[:, :1]).square().mean().backward()
    optimizer.step()
    if step % 4 == 0 and dist.get_rank() == 0:
        torch.save((step, model.state_dict()), folder / "draft.pt")
        (folder / "draft.pt").replace(folder / "last.pt")
    if "--callback" in sys.argv:
        import lockstep

        lockstep.progress(step, saved=step % 4 == 0)
if dist.get_rank() == 0:
    torch.save(model.state_dict(), folder / "weights.pt")
exit_without_a_fault()
