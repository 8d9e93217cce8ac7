"""A script for Hugging Face's Trainer: hf_trainer.py FOLDER [--callback]."""

import os
import sys

import torch
from faults import exit_without_a_fault, strike
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Faults(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        strike(state.global_step)


callbacks = [Faults()]
if "--callback" in sys.argv:
    import lockstep.transformers

    callbacks.append(lockstep.transformers.ProgressCallback())

folder = sys.argv[1]
os.makedirs(folder, exist_ok=True)
torch.manual_seed(0)
config = GPT2Config(vocab_size=30, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(30, (160, 8))]
arguments = TrainingArguments(
    folder,
    max_steps=20,
    per_device_train_batch_size=4,
    save_steps=4,
    use_cpu=True,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(model, arguments, train_dataset=rows, callbacks=callbacks)
trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
assert trainer.args.world_size == 2
if trainer.is_world_process_zero():
    torch.save(model.state_dict(), f"{folder}/weights.pt")
exit_without_a_fault()
