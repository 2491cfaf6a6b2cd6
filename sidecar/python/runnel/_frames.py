"""Turns what users have into an Arrow table."""

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ._errors import InvalidError


def rows_of(data: Any, has_time_column: bool) -> pa.Table:
    try:
        return _table_of(data, has_time_column)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as cause:
        raise InvalidError(f"cannot make rows of this {type(data).__name__}: {cause}") from cause


def _table_of(data: Any, has_time_column: bool) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if pandas and isinstance(data, pandas.DataFrame):
        return pa.Table.from_pandas(_with_index_as_columns(data, has_time_column), preserve_index=False)
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return pa.table(data)
    if isinstance(data, Mapping):
        if any(isinstance(value, Mapping) for value in data.values()):
            raise TypeError("a value is a dict; give each column as a list, or flatten the row")

        is_one_row = any(isinstance(value, str | bytes) or not hasattr(value, "__len__") for value in data.values())
        return _table_of([data], has_time_column) if is_one_row else pa.table(dict(data))
    rows = list(data)
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("give a pandas or Polars frame, an Arrow table or batch, or dicts")
    # `Table.from_pylist` would keep only the keys of the first row.
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _with_index_as_columns(frame: Any, has_time_column: bool) -> Any:
    """An index of times gives the rows their time. Of the other levels, only row numbers are left out."""
    if hasattr(frame.index, "to_timestamp"):
        frame = frame.to_timestamp()
    kinds = [frame.index.get_level_values(level).dtype.kind for level in range(frame.index.nlevels)]
    names = []
    for level, (name, kind) in enumerate(zip(frame.index.names, kinds, strict=True)):
        if kind == "M" and kinds.count("M") == 1 and not has_time_column:
            name = "event_time"
        elif name is None and kind not in "iu":
            name = "index" if len(kinds) == 1 else f"level_{level}"
        is_a_copy = name in frame.columns and list(frame[name]) == list(frame.index.get_level_values(level))
        names.append(None if is_a_copy else name)
    kept = [name for name in names if name is not None]
    return frame.rename_axis(names).reset_index(kept) if kept else frame
