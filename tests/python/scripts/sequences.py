"""Trains an LSTM or a GPT-2 on ragged sequences: sequences.py KIND RUN_DIR STEPS."""

import random
import sys

import torch
import torch.nn.functional as F
from torch import nn

import lockstep.torch

VOCABULARY = 40
PADDING = -100


class Sequences(torch.utils.data.Dataset):
    def __init__(self, drops_tokens):
        self.drops_tokens = drops_tokens

    def __len__(self):
        return 83

    def __getitem__(self, index):
        tokens = [(index + 3 * i) % VOCABULARY for i in range(4 + index * 7 % 13)]
        if self.drops_tokens:
            del tokens[random.randrange(len(tokens))]
        return torch.tensor(tokens)


def pad(rows):
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)


class Recurrent(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, 16)
        self.lstm = nn.LSTM(16, 24, num_layers=2, dropout=dropout, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(24, VOCABULARY)

    def forward(self, tokens):
        return {"logits": self.head(self.dropout(self.lstm(self.table(tokens))[0]))}


def make_model(kind, dropout):
    if kind == "lstm":
        torch.manual_seed(0)
        return Recurrent(dropout)
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": VOCABULARY, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0))


def loss_and_count(model, tokens):
    logits, targets = model(tokens[:, :-1].clamp(min=0))["logits"], tokens[:, 1:]
    return F.cross_entropy(logits.transpose(1, 2), targets, reduction="sum"), (targets >= 0).sum()


def train(kind, run_dir, steps):
    model = make_model(kind, dropout=0.2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [steps // 3, steps // 2], 0.5)
    run = lockstep.torch.Run(
        model,
        optimizer,
        Sequences(drops_tokens=True),
        batch_size=16,
        lanes=6,
        max_steps=steps,
        every_steps=3,
        log_every=1,
        collate_fn=pad,
        state={"scheduler": scheduler},
        run_dir=run_dir,
    )
    for step in run:
        for lane in step:
            lane.backward(*loss_and_count(model, lane.batch))
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
        if run.rank == 0:
            with open(f"{run_dir}.steps", "a") as steps_taken:
                steps_taken.write(".")


if __name__ == "__main__":
    train(sys.argv[1], sys.argv[2], int(sys.argv[3]))
