"""Writes tests/fixtures/tokenizers: three tiny tokenizers, and what `tokenizers` makes of them.

    python tests/trainer/data/subwords/reference.py

Training does not repeat exactly, so a tokenizer that exists is kept.
"""

import json
from pathlib import Path

from tokenizers import (
    Regex,
    Tokenizer,
    __version__,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

FOLDER = Path(__file__).parents[3] / "fixtures" / "tokenizers"

STORY = """The ferry left the harbour at seven in the morning, and the town was still asleep.
It's a short crossing when the weather is good, but they've known it to take all day.
The captain said that she didn't like the look of the clouds over the northern hills.
There were 12 passengers, 3 dogs and 150 boxes of letters on the deck in 1924.
One of the passengers was reading, another was singing, and the others were watching the water.
"Where are we going?" asked the youngest. "To the island," said her mother, "and then home."
At the café by the station, the old men were waiting for the news; nothing ever happened there.
Hello, world! The quick brown fox jumps over the lazy dog, and we'll do the same again.
""".splitlines(keepends=True)

LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

TEXTS = [
    "Hello, the ferry's  crossing... I'LL  wait!\r\n\n 12345 x\u00b2?",
    "",
    " the<|endoftext|> [SEP] \tthere<|im_end|>_the THE Café ",
    "\u0130 \ufb01\u212b e\u0301\u0323 \u1112\u1161\u11ab\u11a7 "
    "\u6771\u4eac\u3001\U0001f44d\u200d\u24b6",
    "a\0b\x85c\u180e d\u00a0\ufffd\x1c e\u07fd\u2e43\u0890\u32ff\u093e",
]


def byte_level(pre_tokenizer, size, special_tokens):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(STORY, trainer)
    return tokenizer


def gpt2():
    """As GPT-2's, it has its special token last, and spells a merge as one string."""
    tokenizer = byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False), 383, [])
    tokenizer.post_processor = processors.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    file = json.loads(tokenizer.to_str())
    file["model"]["vocab"]["<|endoftext|>"] = 383
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    return file


def llama():
    """It has SmolLM's special tokens, and splits as Llama 3 does."""
    steps = [
        pre_tokenizers.Split(Regex(LLAMA_PATTERN), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    special_tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = byte_level(pre_tokenizers.Sequence(steps), 384, special_tokens)
    tokenizer.model.ignore_merges = True
    return json.loads(tokenizer.to_str())


def bert():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    trainer = trainers.WordPieceTrainer(
        vocab_size=256,
        special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        show_progress=False,
    )
    alphabet = "_abcdefghijklmnopqrstuvwxyz x0123456789 -:() 東京"
    tokenizer.train_from_iterator([*STORY, alphabet], trainer)
    return json.loads(tokenizer.to_str())


def step(kind, **settings):
    return {"type": kind, **settings}


def byte_step(add_prefix_space=False, use_regex=False):
    return step("ByteLevel", add_prefix_space=add_prefix_space, use_regex=use_regex, trim_offsets=True)


def cuts(*steps):
    return {"pre_tokenizer": step("Sequence", pretokenizers=steps)}


def split(behavior, invert=False, **pattern):
    """The prefix space shows where each piece begins."""
    return cuts(step("Split", pattern=pattern, behavior=behavior, invert=invert), byte_step(True))


def normal(*kinds):
    return {"normalizer": step("Sequence", normalizers=[step(kind) for kind in kinds])}


def bert_normal(**settings):
    defaults = dict(clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True)
    return {"normalizer": step("BertNormalizer", **(defaults | settings))}


def added(*tokens):
    """Each token is its content and the flags that are set. None is in gpt2.json."""
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    entries = [
        {"id": 384 + i, "content": content, **{flag: flag in chosen for flag in flags}}
        for i, (content, *chosen) in enumerate(tokens)
    ]
    return {"added_tokens": entries}


def characters(**settings):
    vocab = {token: i for i, token in enumerate(["<unk>", *"abcdefghé東 \n", "th", "t", "the"])}
    model = step("BPE", **({"vocab": vocab, "merges": []} | settings))
    return {"model": model, "pre_tokenizer": None, "added_tokens": [], "decoder": step("Fuse")}


FRAME = dict(cls=["[CLS]", 2], sep=["[SEP]", 3])
ROBERTA = step("RobertaProcessing", **FRAME, trim_offsets=True, add_prefix_space=False)

# Each case is a tokenizer, and the members of its file that are replaced.
CASES = {
    "Gpt2": ("gpt2", {}),
    "Llama": ("llama", {}),
    "Bert": ("bert", {}),
    "SmolLm": ("llama", cuts(step("Digits", individual_digits=True), byte_step(use_regex=True))),
    "PrefixSpace": ("gpt2", {"pre_tokenizer": byte_step(True, True), "decoder": None}),
    "RunsOfDigits": ("gpt2", cuts(step("Digits", individual_digits=False), byte_step(True))),
    "Whitespace": ("gpt2", cuts(step("Whitespace"), byte_step(True))),
    "WhitespaceSplit": ("gpt2", cuts(step("WhitespaceSplit"), byte_step(True))),
    "BertWords": ("gpt2", bert_normal() | cuts(step("BertPreTokenizer"), byte_step(True))),
    "SplitRemoved": ("gpt2", split("Removed", Regex=r"\s")),
    "SplitInverted": ("gpt2", split("Removed", invert=True, Regex=r"\w+|[^\S\n]")),
    "SplitContiguous": ("gpt2", split("Contiguous", String=".")),
    "SplitMergedWithPrevious": ("gpt2", split("MergedWithPrevious", Regex=r"[r\u3001]|^.")),
    "SplitMergedWithNext": ("gpt2", split("MergedWithNext", String="r")),
    "SplitAtEmptyMatches": ("gpt2", split("Isolated", Regex=r"(?=e)|\d{2}|(?<=\d)")),
    "Nfc": ("gpt2", normal("NFC")),
    "Nfd": ("gpt2", normal("NFD")),
    "Nfkc": ("gpt2", normal("NFKC")),
    "NfkdStripAccentsLowercase": ("gpt2", normal("NFKD", "StripAccents", "Lowercase")),
    "BertCased": ("gpt2", bert_normal(lowercase=False, handle_chinese_chars=False)),
    "BertWithAccents": ("gpt2", bert_normal(strip_accents=False, clean_text=False)),
    "AddedLongestFirst": ("gpt2", added(["fer"], ["ferry"], ["ry's"], ["  "], ["東京"])),
    "AddedStrip": ("gpt2", added(["[SEP]", "rstrip"], ["wait", "lstrip", "special"], ["\tt"])),
    "AddedSingleWord": ("gpt2", added(["THE", "single_word"], ["cross", "single_word"])),
    "AddedNormalized": ("gpt2", normal("Lowercase") | added(["CAFÉ", "normalized"], ["hello"])),
    "Characters": ("gpt2", characters()),
    "CharactersWithUnknown": ("gpt2", characters(unk_token="<unk>", merges=[["t", "h"]])),
    "CharactersWithFusedUnknown": ("gpt2", characters(unk_token="<unk>", fuse_unk=True)),
    "IgnoreMerges": ("gpt2", characters(ignore_merges=True) | cuts(step("Whitespace"))),
    "BertProcessing": ("bert", {"post_processor": step("BertProcessing", **FRAME)}),
    "Roberta": ("llama", {"post_processor": step("Sequence", processors=[byte_step(), ROBERTA])}),
}


def record(name, base, changes):
    file = json.loads((FOLDER / f"{base}.json").read_text(encoding="utf-8"))
    tokenizer = Tokenizer.from_str(json.dumps(file | changes))
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    decoded = tokenizer.decode(ids[0], skip_special_tokens=False)
    return {"name": name, "base": base, "changes": changes, "ids": ids, "first_decoded": decoded}


def main():
    for make in (gpt2, llama, bert):
        path = FOLDER / f"{make.__name__}.json"
        if not path.exists():
            path.write_text(json.dumps(make(), ensure_ascii=False) + "\n", encoding="utf-8")
    lines = [{"tokenizers": __version__, "texts": TEXTS}]
    lines += [record(name, *case) for name, case in CASES.items()]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (FOLDER / "recorded.jsonl").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
