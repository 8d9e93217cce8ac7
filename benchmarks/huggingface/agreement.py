"""Compares Lockstep with `tokenizers` and `transformers` on Hugging Face folders.

    python benchmarks/huggingface/agreement.py --programs build/bin FOLDER...

It prints a line for each check, and exits with 1 if any fails. A difference is the largest of any
element, divided by the largest magnitude in the tensor of `transformers`.
"""

from __future__ import annotations

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from lines import varied_lines
from safetensors.torch import load_file
from tokenizers import Tokenizer

TOLERANCE = 1e-4
# One plain step at this rate leaves little of the weights but their gradients.
HUGE_RATE = 2.0**20
PROMPTS = [
    "The ferry left the harbour at",
    "Once upon a time, there was",
    "def add(a, b):",
    "Le café coûte 3 €, et",
]
WORDS = "the old captain said that nothing ever happened on our northern island in winter".split()

# What was checked, the finding, and whether it passes.
Check = tuple[str, str, bool]


def difference(ours: Any, theirs: Any, scale: Any = None) -> float:
    largest = (theirs if scale is None else scale).abs().max()
    return float(((ours - theirs).abs().max() / largest).nan_to_num(float("inf")))


def near(what: str, found: float, remark: str = "") -> Check:
    return what, f"{found:.1e}{remark}", found <= TOLERANCE


def equal(what: str, ours: list[Any], theirs: list[Any]) -> Check:
    same = sum(a == b for a, b in zip(ours, theirs))
    return what, f"{same} of {len(theirs)} equal", ours == theirs


@dataclass
class Comparison:
    folder: Path
    programs: Path
    scratch: Path
    device: str

    def __post_init__(self) -> None:
        self.config = transformers.AutoConfig.from_pretrained(self.folder)
        self.is_causal = self.config.model_type != "bert"
        self.tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    # Lockstep's side.

    def run(self, program: str, *words: object, code: int = 0) -> str:
        command = [str(self.programs / program), *map(str, words)]
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode != code:
            sys.exit(f"{' '.join(command)}\n{done.stderr.decode(errors='replace')}")
        return done.stdout.decode(errors="replace")

    def write(self, name: str, lines: list[str]) -> Path:
        path = self.scratch / name
        path.write_bytes("".join(line + "\n" for line in lines).encode())
        return path

    def write_rows(self, name: str, texts: list[str], labels: list[int]) -> Path:
        rows = [{"text": text, "label": f"c{label:05}"} for text, label in zip(texts, labels)]
        return self.write(f"{name}.jsonl", [json.dumps(row) for row in rows])

    def one_step(self, name: str, data: str, head: str, rows: int, rate: float) -> Path:
        """A run that has taken one step of SGD on all its rows, with no dropout."""
        tokenizer = json.dumps(str(self.folder / "tokenizer.json"))
        job = f"""
            data {{ {data} feature {{ name: "text" text {{ tokenizer_file: {tokenizer} }} }} }}
            model {{
              layer {{ transformer {{ pretrained: {json.dumps(str(self.folder))} dropout: 0 }} }}
              {head}
            }}
            optimizer {{ sgd {{}} learning_rate: {rate} }}
            train {{ epochs: 2 batch_size: {rows} }}"""
        run = self.scratch / name
        flags = ["--run_dir", run, "--stop_at_step=1", "--device", self.device]
        self.run("trainer", "--config", self.write(f"{name}.pbtxt", [job]), *flags, code=75)
        return run

    def export(self, run: Path, form: str) -> Path:
        target = run.with_suffix(f".{form}")
        self.run("ckpt", "export", run, target, "--format", form)
        return target

    def scores(self, model: Path, rows: Path) -> Any:
        """The probabilities of each row's labels or next token, in the order of the outputs."""
        flags = ["--model", model, "--input", rows, "--all_scores", "--device", self.device]
        lines = self.run("trainer", "predict", *flags).split("\n")[:-1]
        answers = [dict(json.loads(line, object_pairs_hook=list)) for line in lines]
        return torch.tensor([[score for _, score in answer["scores"]] for answer in answers])

    # The side of `transformers`.

    def load(self, auto_class: Any, folder: Path, is_whole: bool = True) -> Any:
        model, report = auto_class.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        if is_whole and any(report.values()):
            sys.exit(f"{folder} does not load cleanly: {report}")
        return model.eval()

    def ids(self, text: str) -> Any:
        return torch.tensor([self.tokenizer.encode(text).ids])

    def last_logits(self, model: Any) -> Any:
        with torch.no_grad():
            return torch.stack([model(self.ids(prompt)).logits[0, -1] for prompt in PROMPTS])

    # The checks.

    def check_outputs(self, what: str, scores: Any, logits: Any) -> Check:
        theirs = logits.detach().log_softmax(-1)
        is_held = theirs > -80  # By a probability of 32 bits.
        return near(what, difference(scores.log()[is_held], theirs[is_held]))

    def check_gradients(self, run: Path, model: Any) -> Check:
        after = load_file(self.export(run, "lockstep") / "model.safetensors")
        weights = {f"transformer_0.{k}": w for k, w in model.base_model.named_parameters()}
        if "linear_0.weight" in after:
            weights["linear_0.weight"] = model.lm_head.weight
        found = {}
        for key, stepped in after.items():
            ours = (weights[key].detach().double() - stepped.double()) / HUGE_RATE
            # Softmax ignores a bias of the keys, whose gradient is therefore rounding alone.
            scale = weights[key.replace("key.bias", "query.bias")].grad
            found[key] = difference(ours, weights[key].grad, scale)
        worst = max(found, key=lambda key: found[key])
        return near(f"gradients of {len(found)} weights", found[worst], f" in {worst}")

    def check_ids(self, lines: list[str]) -> Check:
        text = self.write("lines.txt", lines)
        ours = self.run("trainer", "tokenize", "--model", self.folder, "--input", text)
        theirs = [self.tokenizer.encode(line).ids for line in lines]
        return equal("token ids", [json.loads(line) for line in ours.splitlines()], theirs)

    def check_exported_ids(self, exported: Path, lines: list[str]) -> Check:
        theirs = transformers.AutoTokenizer.from_pretrained(exported)(lines)["input_ids"]
        return equal("export: token ids", [self.tokenizer.encode(x).ids for x in lines], theirs)

    def check_continuations(self, model: Any, tokens: int) -> Check:
        ours, theirs = [], []
        for prompt in PROMPTS:
            ids = self.ids(prompt)
            count = min(tokens, self.config.max_position_embeddings - ids.shape[1])
            flags = ["--prompt", prompt, "--max_tokens", count, "--temperature", 0]
            flags += ["--model", self.folder, "--device", self.device]
            ours.append(self.run("trainer", "generate", *flags))
            new = model.generate(ids, max_new_tokens=count, do_sample=False)[0, ids.shape[1] :]
            ends = torch.tensor(model.generation_config.eos_token_id or [-1])
            kept = new[~torch.isin(new, ends)].tolist()
            theirs.append(self.tokenizer.decode(kept, skip_special_tokens=False))
        return equal("greedy continuations", ours, theirs)

    def check_language_model(self, tokens: int) -> Iterator[Check]:
        auto_class = transformers.AutoModelForCausalLM
        model = self.load(auto_class, self.folder, is_whole=False)
        prompts = self.write("prompts.txt", PROMPTS)
        ours = self.scores(self.folder, prompts)
        yield self.check_outputs("outputs", ours, self.last_logits(model))

        window = min(32, self.config.max_position_embeddings)
        stream = self.ids(" ".join(PROMPTS + WORDS * 4))[0, : 2 * window + 1]
        file = self.scratch / "stream.bin"
        file.write_bytes(struct.pack(f"<{len(stream)}i", *stream.tolist()))
        data = f"train: {json.dumps(str(file))} format: TOKENS token_bytes: 4"
        data += f" next_token {{ window: {window} shuffle: true }}"
        tie = 'tied_to: "transformer_0"' if self.config.tie_word_embeddings else ""
        head = f"layer {{ linear {{ bias: false {tie} }} }}"
        # In 32 bits, PyTorch's softmax over so many tokens is itself off by more than we allow.
        logits = model(stream[:-1].view(2, window)).logits.double()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), stream[1:]).backward()
        yield self.check_gradients(self.one_step("huge", data, head, 2, HUGE_RATE), model)
        yield self.check_continuations(model, tokens)

        run = self.one_step("tuned", data, head, 2, 1e-3)
        logits = self.last_logits(self.load(auto_class, self.export(run, "huggingface")))
        ours = self.scores(self.export(run, "lockstep"), prompts)
        yield self.check_outputs("export: language model", ours, logits)

    def check_encoder(self) -> Iterator[Check]:
        """With a label for each of its columns, the average row needs no head to give logits."""
        model = self.load(transformers.AutoModel, self.folder, is_whole=False)
        labels = list(range(self.config.hidden_size))
        texts = [" ".join([*WORDS[i % 7 : i % 7 + 1 + i % 5], str(i)]) for i in labels]
        rows = self.write_rows("columns", texts, labels)
        data = f'train: {json.dumps(str(rows))} label: "label"'
        head = "layer { sequence_pool { pooltype: AVERAGE } } loss: CROSS_ENTROPY"
        pooled = []
        for text, label in zip(texts, labels):
            row = model(self.ids(text)).last_hidden_state.mean(1)
            loss = torch.nn.functional.cross_entropy(row, torch.tensor([label]))
            (loss / len(labels)).backward()
            pooled.append(row.detach())
        still = self.export(self.one_step("still", data, head, len(labels), 1e-30), "lockstep")
        yield self.check_outputs("outputs", self.scores(still, rows), torch.cat(pooled))
        yield self.check_gradients(self.one_step("huge", data, head, len(labels), HUGE_RATE), model)

    def check_classifier(self, lines: list[str]) -> Iterator[Check]:
        rows = self.write_rows("classes", PROMPTS, [0, 1, 2, 0])
        head = "layer { sequence_pool { pooltype: LAST } } layer { linear { bias: false } }"
        if not self.is_causal:
            head = f"""layer {{ sequence_pool {{ pooltype: FIRST }} }}
                layer {{ linear {{ units: {self.config.hidden_size} activation: TANH }} }}
                layer {{ linear {{}} }}"""
        data = f'train: {json.dumps(str(rows))} label: "label"'
        run = self.one_step("classifier", data, head, len(PROMPTS), 1e-5)
        exported = self.export(run, "huggingface")
        model = self.load(transformers.AutoModelForSequenceClassification, exported)
        tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
        logits = model(**tokenizer(PROMPTS, padding=True, return_tensors="pt")).logits
        ours = self.scores(self.export(run, "lockstep"), rows)
        yield self.check_outputs("export: classifier", ours, logits)
        yield self.check_exported_ids(exported, lines)

    def checks(self, lines: list[str], tokens: int) -> Iterator[Check]:
        yield self.check_ids(lines)
        yield from self.check_language_model(tokens) if self.is_causal else self.check_encoder()
        yield from self.check_classifier(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares Lockstep with `transformers`.")
    parser.add_argument("folders", type=Path, nargs="+", help="as `hf download` leaves them")
    parser.add_argument("--programs", type=Path, default="build/bin", help="has trainer and ckpt")
    parser.add_argument("--device", default="cpu", help="of Lockstep's side")
    parser.add_argument("--lines", type=int, default=10_000, help="to compare token ids on")
    parser.add_argument("--tokens", type=int, default=32, help="of each greedy continuation")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    lines = varied_lines(arguments.lines, seed=1)
    has_failed = False
    for folder in arguments.folders:
        print(folder)
        with tempfile.TemporaryDirectory() as scratch:
            comparison = Comparison(folder, arguments.programs, Path(scratch), arguments.device)
            for what, finding, passes in comparison.checks(lines, arguments.tokens):
                print(f"  {'ok  ' if passes else 'FAIL'}  {what:<26}{finding}", flush=True)
                has_failed |= not passes
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
