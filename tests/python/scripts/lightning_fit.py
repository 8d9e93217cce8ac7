"""A script for Lightning's Trainer: lightning_fit.py FOLDER [--callback]."""

import sys
from pathlib import Path

import lightning
import torch
from faults import exit_without_a_fault, strike
from lightning.pytorch.callbacks import ModelCheckpoint


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def training_step(self, x):
        strike(self.global_step)
        return (self.linear(x) - x[:, :1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


folder = Path(sys.argv[1])
callbacks = [ModelCheckpoint(folder, filename="last", enable_version_counter=False)]
if "--callback" in sys.argv:
    import lockstep.lightning

    callbacks.append(lockstep.lightning.ProgressCallback())

torch.manual_seed(0)
model = Line()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=5,
    callbacks=callbacks,
    logger=False,
    enable_progress_bar=False,
)
loader = torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=4)
trainer.fit(model, loader, ckpt_path=next(folder.glob("last.ckpt"), None))
assert type(trainer.strategy.cluster_environment).__name__ == "TorchElasticEnvironment"
if trainer.is_global_zero:
    torch.save(model.state_dict(), folder / "weights.pt")
exit_without_a_fault()
