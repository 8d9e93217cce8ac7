"""Parquet files, as pyarrow, pandas, Polars and DuckDB write them."""

import datetime
import json
import random
import shutil
import uuid
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import call

import lockstep

START = datetime.datetime(2026, 1, 1, 9, 30)
SCHEMA = pa.schema(
    {
        "label": pa.dictionary(pa.int32(), pa.string()),
        "text": pa.string(),
        "item": pa.int64(),
        "history": pa.list_(pa.uint64()),
        "price": pa.float64(),
        "weight": pa.float32(),
        "fee": pa.decimal128(9, 2),
        "member": pa.bool_(),
        "seen": pa.timestamp("us"),
        "user": pa.struct({"city": pa.string(), "age": pa.int32()}),
    }
)
ROWS = [
    {
        "label": "yes" if i % 3 else "no",
        "text": None if i % 11 == 0 else f"très bon, w{i % 3} w{i % 17} 日本",
        "item": None if i % 13 == 0 else i % 20,
        "history": None if i % 19 == 0 else [2**64 - 1 - (i + j) % 9 for j in range(i % 4)],
        "price": None if i % 7 == 0 else float("nan") if i % 29 == 0 else i / 7,
        "weight": i % 50 / 10,
        "fee": Decimal(i % 40) / 4,
        "member": None if i % 23 == 0 else i % 4 == 0,
        "seen": START + datetime.timedelta(hours=7 * i),
        "user": None if i % 31 == 0 else {"city": f"c{i % 5}", "age": 20 + i % 41},
    }
    if i != 100
    else dict.fromkeys(SCHEMA.names)
    for i in range(1500)
]
TABLE = pa.Table.from_pylist(ROWS, SCHEMA)
JOB = """
data {
  train: "rows.jsonl"
  valid_fraction: 0.1
  feature { name: "text" text {} }
  feature { name: "ids" ids { columns: ["item", "history", "user.city"] buckets: 512 } }
  feature { name: "numbers" numbers { columns: ["price", "weight", "fee", "member", "user.age"] } }
  feature { name: "seen" numbers { dates: true } }
}
model {
  layer { name: "words" input: "text" embedding { dim: 4 } }
  layer { name: "a" sequence_pool {} }
  layer { name: "things" input: "ids" embedding { dim: 4 } }
  layer { sequence_pool {} }
  layer { name: "b" flatten {} }
  layer { input: ["a", "b", "numbers", "seen"] concat {} }
  layer { linear {} }
}
optimizer { adam {} learning_rate: 0.01 }
train { batch_size: 128 epochs: 1 }
"""


def write_jsonl(rows, path):
    def spelled(value):
        return float(value) if isinstance(value, Decimal) else value.isoformat()

    Path(path).write_text("".join(json.dumps(row, default=spelled) + "\n" for row in rows))


def trained_bytes(folder, *overrides):
    call("trainer", "--config=job.pbtxt", "--run_dir=run", "--device=cpu", *overrides, cwd=folder)
    files = sorted(Path(folder, "run/model").glob("*.safetensors"))
    assert files
    return [file.read_bytes() for file in files]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The folder of a run on JSON Lines, and its model's bytes."""
    folder = tmp_path_factory.mktemp("jsonl")
    write_jsonl(ROWS, folder / "rows.jsonl")
    (folder / "job.pbtxt").write_text(JOB)
    return folder, trained_bytes(folder)


def by_pyarrow(path):
    pq.write_table(TABLE, path, row_group_size=1100, data_page_size=500, write_page_checksum=True)


def by_pandas(path):
    # With its default types, ids that have gaps become floats, and lists become NumPy's arrays.
    frame = TABLE.to_pandas()
    frame.index = [f"row {i}" for i in range(len(frame))]
    frame.to_parquet(path)


def by_polars(path):
    polars.from_arrow(TABLE).write_parquet(path, row_group_size=400)


def by_duckdb(path):
    duckdb.from_arrow(TABLE).write_parquet(path)


def in_parts(path):
    Path(path + "._SUCCESS").touch()
    pq.write_table(TABLE[:700], path + ".a", compression="gzip", data_page_version="2.0")
    pq.write_table(TABLE[:0], path + ".b")
    pq.write_table(TABLE[700:].select(SCHEMA.names[::-1]), path + ".c", compression="zstd")


@pytest.mark.parametrize("write", [by_pyarrow, by_pandas, by_polars, by_duckdb, in_parts])
def test_the_model_has_the_bytes_of_the_same_rows_in_json_lines(write, reference):
    write("rows.parquet")
    Path("job.pbtxt").write_text(JOB)
    assert trained_bytes(".", "data.train=rows.parquet*") == reference[1]


def test_a_model_of_one_format_takes_the_other(reference):
    by_polars("rows.parquet")
    Path("job.pbtxt").write_text(JOB)
    lockstep.train("job.pbtxt", "run", overrides={"data.train": "rows.parquet"}, device="cpu")
    jsonl = reference[0] / "rows.jsonl"
    for command in (["eval"], ["predict", "--keep_columns=history,user.city,seen"]):
        crossed = [(reference[0] / "run", "rows.parquet"), ("run", jsonl)]
        first, second = (
            call("trainer", *command, f"--model={model}", f"--input={rows}").stdout
            for model, rows in crossed
        )
        assert first and first == second


def test_init_proposes_what_it_does_for_json_lines(reference):
    def proposed(path):
        lines = call("trainer", "init", path).stdout.splitlines()
        settings = [line.partition("#")[0].strip() for line in lines]
        return [line for line in settings if line and not line.startswith(("train:", "format:"))]

    by_pyarrow("rows.parquet")
    assert proposed("rows.parquet") == proposed(reference[0] / "rows.jsonl")


@pytest.mark.parametrize("name", [None, "shop"])
def test_init_leaves_out_the_index_and_what_cannot_be_read(name):
    frame = pd.DataFrame(
        {"label": ["a", "b"] * 50, "size": [0.5, 2] * 50, "photo": [b"\xff"] * 100}
    )
    frame.index = pd.Index([f"s{i % 7}" for i in range(100)], name=name)
    frame.to_parquet("rows.parquet")
    done = call("trainer", "init", "rows.parquet")
    index = name or "__index_level_0__"
    assert f'Left out "{index}": it is the index' in done.stdout
    assert 'Left out "photo": its type, binary' in done.stdout
    settings = "".join(line.partition("#")[0] for line in done.stdout.splitlines())
    assert "size" in settings and index not in settings


@pytest.mark.parametrize("groups", [1, 100])
def test_init_samples_a_large_sorted_file_all_over(groups):
    rows = 30_000
    noise = random.Random(1)
    table = pa.table(
        {
            "label": [f"k{3 * i // rows}" for i in range(rows)],
            "size": [noise.random() for _ in range(rows)],
            "photo": [noise.randbytes(1000) for _ in range(rows)],
        }
    )
    pq.write_table(table, "rows.parquet", row_group_size=rows // groups, compression="none")
    done = call("trainer", "init", "rows.parquet")
    assert "from all over the input" in done.stdout and "at least 3 labels" in done.stdout


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    """Runs a model of the column `text`, which was trained on CSV."""
    folder = tmp_path_factory.mktemp("csv")
    (folder / "rows.csv").write_text("text,label\n" + "very good,a\nvery bad,b\n" * 20)
    (folder / "job.pbtxt").write_text(call("trainer", "init", "rows.csv", cwd=folder).stdout)
    trained_bytes(folder, "train.epochs=1")

    def run(*flags, rows="rows.parquet", code=0):
        words = ["predict", f"--model={folder}/run", f"--input={rows}", *flags]
        return call("trainer", *words, code=code)

    return run


@pytest.mark.parametrize("has_decimal_comma", [False, True])
def test_each_type_is_spelled_as_in_json_lines(predict, has_decimal_comma):
    moments = [START, START.replace(microsecond=250_000), None]
    floats = [17.0, -0.0, 1e-4, 1e-5, 1.5e15, 1e16, 5e-324, float("-inf"), float("nan"), None]
    columns = {
        "text": (pa.string_view(), ["é" * 20, "", None]),
        "large": (pa.large_string(), ["1.5", "b", None]),
        "small": (pa.int8(), [-128, 0, None]),
        "nothing": (pa.null(), [None] * 3),
        "single": (pa.float32(), [0.1, 1e20, float("nan")]),
        "floats": (pa.large_list(pa.float64()), [floats, [], None]),
        "pair": (pa.list_(pa.bool_(), 2), [[True, None], [False, True], [None, None]]),
        "view": (pa.list_view(pa.int16()), [[1, 2], None, [3]]),
        "tags": (pa.list_(pa.dictionary(pa.int8(), pa.string())), [["a", None], None, ["b", "a"]]),
        "fee": (pa.decimal256(50, 2), [Decimal("-0.05"), Decimal("12.25"), None]),
        "day": (pa.date32(), [datetime.date(1969, 12, 31), datetime.date.max, None]),
        "clock": (pa.time64("ns"), [moment and moment.time() for moment in moments]),
        "moment": (pa.timestamp("ms"), moments),
        "a": (pa.struct({"x": pa.binary(), "b": pa.struct({"c": pa.int8()})}), [None] * 3),
    }
    columns["a"][1][:2] = [{"b": {"c": 1}}, {"b": None}]
    for zone in ("UTC", "America/New_York"):
        zoned = [moment and moment.replace(tzinfo=ZoneInfo(zone)) for moment in moments]
        columns[zone] = (pa.timestamp("ns", zone), zoned)
    arrays = {name: pa.array(values, kind) for name, (kind, values) in columns.items()}
    ids = [uuid.UUID(int=2**127 + 10**i) for i in range(3)]
    arrays["id"] = pa.array([each.bytes for each in ids], pa.uuid())
    pq.write_table(pa.table(arrays), "rows.parquet")
    rows = [{name: values[i] for name, (_, values) in columns.items()} for i in range(3)]
    write_jsonl([row | {"id": str(each)} for row, each in zip(rows, ids)], "rows.jsonl")

    names = ",".join("a.b.c" if name == "a" else name for name in arrays)
    flags = [f"--keep_columns={names}", f"data.decimal_comma={str(has_decimal_comma).lower()}"]
    answers = predict(*flags).stdout
    assert answers == predict(*flags, rows="rows.jsonl").stdout
    assert ("-0,05" if has_decimal_comma else "-0.05") in answers


def test_a_row_counts_as_empty_only_if_its_other_columns_are_too():
    rows = {"label": ["a", None, "b", None], "text": ["x", None, "y", ""], "id": [1, None, 3, 4]}
    pq.write_table(pa.table(rows), "rows.parquet")
    Path("job.pbtxt").write_text(
        'data { train: "rows.parquet" feature { name: "text" text {} } }'
        "model { layer { embedding { dim: 2 } } layer { sequence_pool {} } layer { linear {} } }"
        "optimizer { adam {} learning_rate: 0.01 } train { batch_size: 2 epochs: 1 }"
    )
    with pytest.raises(lockstep.InputError, match=r"rows\.parquet:4: .*label"):
        lockstep.train("job.pbtxt", "run", device="cpu")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pa.table({"txt": ["a"]}), 'rows.parquet has no column "text"; did you mean "txt"?'),
        (pa.table([["a"], ["b"]], ["text", "text"]), 'has 2 columns named "text"'),
        (pa.table({"text": [b"a"]}), "has the type binary, which cannot be read"),
        (pa.table({"text": [[["a"]]]}), "has the type list<"),
        (pa.table({"text": [{"body": "a"}]}), 'name one of its fields, as "text.FIELD"'),
        (
            pa.table({"text": pa.array([b"a"] * 1500 + [b"caf\xe9"]).view(pa.string())}),
            'rows.parquet:1501: the column "text" holds text that is not UTF-8',
        ),
    ],
)
def test_a_column_that_cannot_be_read_is_named(predict, table, cause):
    pq.write_table(table, "rows.parquet")
    assert cause in predict(code=2).stderr


def test_damage_is_refused_with_its_place_unless_its_column_is_not_read(predict):
    table = pa.table({name: [f"{name} {i}" for i in range(300)] for name in ("text", "other")})
    plainly = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, "whole", row_group_size=100, write_page_checksum=True, **plainly)
    whole = Path("whole").read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for damaged, cause in [
        (whole[:-1], "rows.parquet is cut short"),
        (whole[:footer] + b"\xff" * 20 + whole[footer + 20 :], "the Parquet footer is damaged"),
        (whole.replace(b"text 250", b"text 25O"), "rows.parquet:201: the Parquet data from this"),
        (whole[:4] + bytes(40) + whole[44:], "rows.parquet:1: the Parquet data from this row on"),
    ]:
        Path("rows.parquet").write_bytes(damaged)
        assert cause in predict("data.max_bad_rows=1000", code=2).stderr
    Path("rows.parquet").write_bytes(whole.replace(b"other 250", b"other 25O"))
    assert len(predict().stdout.splitlines()) == 300


def test_without_pyarrow_the_error_says_how_to_get_it():
    package = Path(lockstep.__file__).parent
    for file in ("bin/trainer", "lib/liblockstep_parquet.so"):
        Path("lockstep", file).parent.mkdir(parents=True)
        shutil.copy(package / file, Path("lockstep", file))
    for libraries in package.parent.glob("lockstep*.libs"):
        Path(libraries.name).symlink_to(libraries)
    by_pyarrow("rows.parquet")
    message = call("lockstep/bin/trainer", "init", "rows.parquet", code=2).stderr
    assert "libparquet.so" in message and "WHEEL[parquet]" in message
