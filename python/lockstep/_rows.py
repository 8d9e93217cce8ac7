"""Python's rows and values, as the text that a line of JSONL would give the model."""

import datetime
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from lockstep._errors import InputError


def cells_of(
    rows: Iterable[Any], columns: list[str], has_decimal_comma: bool
) -> list[dict[str, list[str]]]:
    """A row may lack a column, which is then empty, unless every row lacks it."""
    records = _records(rows, columns)
    keys = list(dict.fromkeys(key for record in records for key in record))
    key_of = {column: _find(column, keys) for column in columns} if records else {}
    cells: list[dict[str, list[str]]] = [{} for _ in records]
    for index, record in enumerate(records):
        for column, key in key_of.items():
            try:
                cells[index][column] = _cell(record.get(key), has_decimal_comma)
            except (TypeError, UnicodeError) as error:
                raise InputError(f"rows[{index}]: {column!r}: {error}") from None
    return cells


def _records(rows: Any, columns: list[str]) -> list[dict[str, Any]]:
    if isinstance(rows, str | bytes | Mapping):
        raise InputError("predict takes a list of rows, or a DataFrame; put a single row in a list")
    if hasattr(rows, "to_pylist"):  # Of Arrow.
        rows = rows.to_pylist()
    elif hasattr(rows, "to_dicts"):  # Of Polars.
        rows = rows.to_dicts()
    elif hasattr(rows, "itertuples"):  # Of pandas.
        repeated = {_folded(str(name)) for name in rows.columns[rows.columns.duplicated()]}
        if twice := [column for column in columns if _folded(column) in repeated]:
            raise InputError(f"the DataFrame has two columns {twice[0]!r}")
        rows = [dict(zip(rows.columns, row, strict=True)) for row in rows.itertuples(index=False)]

    records = []
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping) and len(set(columns)) > 1:
            raise InputError(f"rows[{index}] must be a dict, since the model reads {columns}")
        records.append(_flattened(row) if isinstance(row, Mapping) else {columns[0]: row})
    return records


def _flattened(row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The keys of an inner dict follow its own, as in "message.body"."""
    flat = {}
    for key, value in row.items():
        flat[f"{prefix}{key}"] = value
        if isinstance(value, Mapping):
            flat.update(_flattened(value, f"{prefix}{key}."))
    return flat


def _folded(name: str) -> str:
    return " ".join(name.removeprefix("\ufeff").casefold().split())


def _find(column: str, keys: list[str]) -> str:
    """Case and spacing matter only between names that differ in nothing else."""
    found = [column] if column in keys else [k for k in keys if _folded(k) == _folded(column)]
    if not found:
        raise InputError(f"no row has the column {column!r}; they have {keys[:20]}")
    if len(found) > 1:
        raise InputError(f"the column {column!r} could be any of {found}")
    return found[0]


def _cell(value: Any, has_decimal_comma: bool) -> list[str]:
    if hasattr(value, "tolist"):  # An array or a scalar of NumPy's or PyTorch's.
        is_moment = getattr(value.dtype, "kind", "") == "M"  # It would become nanoseconds.
        value = (value.astype("datetime64[us]") if is_moment else value).tolist()
    if isinstance(value, list | tuple):
        return [_text(item, has_decimal_comma) or "" for item in value]
    text = _text(value, has_decimal_comma)
    return [] if text is None else [text]


def _text(value: Any, has_decimal_comma: bool) -> str | None:
    """None for a gap."""
    if isinstance(value, str):
        value.encode()  # A lone surrogate is refused here, with its row.
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ in ("bool", "bool_"):
        return "true" if value else "false"
    if isinstance(value, numbers.Number):
        if value != value:
            return None
        # pandas makes floats of ids that have gaps, and "17,0" would be another id than 17.
        return str(value).removesuffix(".0").replace(".", ",") if has_decimal_comma else str(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    raise TypeError(f"a value is text, a number, a date or a flat list, not {type(value).__name__}")
