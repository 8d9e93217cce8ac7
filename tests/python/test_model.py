"""lockstep.Model."""

import json
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from support import ROOT, call

import lockstep

GPT2 = ROOT / "tests/fixtures/huggingface/gpt2"


def write_shop(**options):
    rows = pd.DataFrame(
        {
            "bought": ["yes" if i % 3 else "no" for i in range(600)],
            "Review": [None if i % 11 == 0 else f"très bon w{i % 3} w{i % 17}" for i in range(600)],
            "user": pd.array([None if i % 13 == 0 else i % 20 for i in range(600)], "Int64"),
            "member": [i % 4 == 0 for i in range(600)],
            "price": [np.nan if i % 7 == 0 else 1.125 + i % 3 + i / 1000 for i in range(600)],
            "day": pd.date_range("2026-01-01", periods=600),
        }
    )
    rows.to_csv("shop.csv", index=False, **options)
    config = call("trainer", "init", "shop.csv", "--label=bought").stdout
    Path("job.pbtxt").write_text(config)
    lockstep.train("job.pbtxt", "run", overrides={"train.epochs": 1})
    return rows


def printed(*flags):
    lines = call("trainer", "predict", "--model=run", *flags).stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("layout", [{}, {"sep": ";", "decimal": ","}])
def test_a_dataframe_or_dicts_give_what_trainer_predict_prints(layout):
    rows = write_shop(**layout)
    model = lockstep.Model("run")
    assert sorted(model.columns) == ["Review", "day", "member", "price", "user"]
    expected = printed("--input=shop.csv", "--all_scores")
    for same in (rows, pd.read_csv("shop.csv", **layout), rows.rename(columns=str.upper)):
        assert model.predict(same, all_scores=True) == expected
    for table in (pyarrow.Table.from_pandas(rows), polars.from_pandas(rows)):
        assert model.predict(table, all_scores=True) == expected
    sparse = [{k: v for k, v in row.items() if pd.notna(v)} for row in rows.to_dict("records")]
    assert model.predict(iter(sparse)) == printed("--input=shop.csv")
    assert model.predict([]) == model.predict(rows[:0]) == []


def test_nested_keys_lists_and_regression():
    rows = [
        {"y": i % 5 + 0.5, "user": {"tags": [i % 5, i % 7]}, "vector": [i, i % 5]}
        for i in range(300)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("job.pbtxt").write_text(
        call("trainer", "init", "rows.jsonl", "--label=y", "--task=regression").stdout
    )
    lockstep.train("job.pbtxt", "run")
    model = lockstep.Model("run")
    assert sorted(model.columns) == ["user.tags", "vector"]
    assert model.predict(rows) == printed("--input=rows.jsonl")
    assert model.predict(
        [{**row, "vector": np.array(row["vector"])} for row in rows]
    ) == model.predict(rows)


def test_bad_rows_are_named():
    good = write_shop().to_dict("records")[1]
    model = lockstep.Model("run")
    for rows, message in [
        ([good, {**good, "price": "cheap"}], r"rows\[1\]: .*cheap"),
        ([good, {**good, "Review": b"bytes"}], r"rows\[1\]: 'Review': .* not bytes"),
        ([{**good, "Review": "\ud800"}], r"rows\[0\]: 'Review'"),
        ([{"Review": "x"}], "no row has the column"),
        (["text"], r"rows\[0\] must be a dict"),
        (good, "put a single row in a list"),
    ]:
        with pytest.raises(lockstep.InputError, match=message):
            model.predict(rows)
    with pytest.raises(lockstep.InputError, match="only a language model can generate"):
        model.generate("a")
    with pytest.raises(lockstep.InputError, match="is not a model directory"):
        lockstep.Model("nothing")


def test_it_generates_what_trainer_generate_prints():
    model = lockstep.Model(GPT2)
    flags = ("--prompt=The", "--max_tokens=20", "--top_k=9", "--seed=4")
    expected = call("trainer", "generate", "--model", GPT2, *flags).stdout
    assert model.generate("The", max_tokens=20, top_k=9, seed=4) == expected != ""
    assert model.predict(["The"])[0]["log_probability"] <= 0
    with pytest.raises(lockstep.InputError, match=r"^top_p must be above 0"):
        model.generate("The", top_p=0)
    with pytest.warns(match="the model sees the last"):
        model.generate("word " * 500, max_tokens=1)


def test_other_threads_run_meanwhile_and_ctrl_c_ends_a_call():
    model, main = lockstep.Model(GPT2), threading.get_ident()
    began = time.process_time()

    def interrupt():
        while time.process_time() < began + 0.5:
            time.sleep(0.01)
        signal.pthread_kill(main, signal.SIGUSR2)

    before = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        model.generate("The", max_tokens=2**31 - 1, temperature=0)
    signal.signal(signal.SIGUSR2, before)
    assert model.generate("The", max_tokens=3)


def test_a_mapped_table_catches_no_signal_and_its_loss_is_an_error():
    Path("rows.csv").write_text("user,y\n" + "".join(f"u{i},{i % 2}\n" for i in range(50)))
    Path("job.pbtxt").write_text("""
        data { train: "rows.csv" label: "y" feature { name: "user" ids { buckets: 1100000 } } }
        model { layer { embedding { dim: 64 } } layer { sequence_pool {} } layer { linear {} } }
        optimizer { sgd {} learning_rate: 1 }
        train { batch_size: 10 epochs: 1 }
    """)
    lockstep.train("job.pbtxt", "run")
    script = """
import os, threading, pytest, lockstep

def caught():
    return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]

threading.Thread().start()
before = caught()
model = lockstep.Model("run", threads=2)
users = [f"u{i % 50}" for i in range(5000)]
assert model.predict(users) == [model.predict([user])[0] for user in users[:50]] * 100
os.truncate("run/model/model.safetensors", 0)
with pytest.raises(lockstep.Error, match="was cut short"):
    model.predict(users)
assert caught() == before
"""
    call(sys.executable, "-c", script)


def test_it_changes_nothing_about_the_process():
    script = f"""
import contextlib, ctypes, itertools, os, sys, threading, torch

def state():
    variables = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    lines = [line for line in open("/proc/self/status") if line.startswith(("Sig", "Umask"))]
    denormal = torch.tensor(1e-40).mul(1).item()
    return list(itertools.takewhile(bool, variables)), lines[:1] + lines[2:], torch.get_num_threads(), denormal

torch.set_num_threads(3)
threading.Thread().start()  # The C library catches a signal of its own from the first thread on.
before = state()
import lockstep
model = lockstep.Model({str(GPT2)!r}, threads=2)
model.generate("The"), model.predict(["The end"] * 300)
with contextlib.suppress(lockstep.InputError):
    lockstep.Model({str(GPT2)!r}, device="cuda")
assert state() == before, (state(), before)
"""
    call(sys.executable, "-c", script)


def test_several_labels_and_tags():
    words = [["to", f"town{i % 9}", *["on"] * (i % 3), f"n{i}"] for i in range(200)]
    rows = pd.DataFrame(
        {
            "tokens": words,
            "ner": [["O", "B-LOC", *["O"] * (len(row) - 2)] for row in words],
            "text": [" ".join(row) for row in words],
            "topics": [["trip", "date"] if "on" in row else ["trip"] for row in words],
        }
    )
    for name, columns in [("tagger", ["tokens", "ner"]), ("topics", ["text", "topics"])]:
        rows[columns].to_json(f"{name}.jsonl", orient="records", lines=True)
        Path("job.pbtxt").write_text(call("trainer", "init", f"{name}.jsonl").stdout)
        lockstep.train("job.pbtxt", name)

    tagged = lockstep.Model("tagger").predict(rows.head(3))
    assert [row["tags"] for row in tagged] == list(rows.ner[:3])
    one, two = lockstep.Model("topics").predict(rows.head(2), top_k=1)
    assert (one["labels"], sorted(two["labels"])) == (["trip"], ["date", "trip"])
    assert one["top_k"] == [{"label": "trip", "score": one["label_scores"][0]}]
