"""The rows of a Parquet file as JSON records, read a few at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import IO, Any

from agentguard.errors import InputError, needs_extra
from agentguard.traces.files.sheets import Records

_BATCH_BYTES = 1 << 20
_MOST_ROWS = 500


def parquet_records(file: IO[bytes]) -> Records:
    """Yield each row with its number, in the shape that the same data has in JSON."""
    with needs_extra("tables", "Reading Parquet"):
        import pyarrow
        import pyarrow.parquet

    try:
        # With a buffer, a column is read page by page and not a whole row group at once.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        row_type, tidy = _plan(pyarrow, pyarrow.struct(table.schema_arrow), is_row=True)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        row_bytes = max((g.total_byte_size / (g.num_rows or 1) for g in groups), default=0)
        size = max(1, min(_MOST_ROWS, int(_BATCH_BYTES / (row_bytes or 1))))
        number = 0
        for batch in table.iter_batches(size, use_threads=False):
            for row in batch.cast(pyarrow.schema(row_type)).to_pylist():
                yield (number := number + 1), tidy(row) if tidy else row
    except pyarrow.ArrowException as error:
        raise InputError(f"the Parquet file cannot be read ({error})") from None


def _plan(arrow: Any, kind: Any, is_row: bool = False) -> tuple[Any, Callable[[Any], Any] | None]:
    """Return the type to cast a column to, and a function that finishes a value, if one is needed.

    Times and decimals become text, and NaN becomes null. Parquet gives every object in a list the
    fields of all the others, so null fields are dropped again.
    """
    types = arrow.types
    if types.is_temporal(kind) or types.is_decimal(kind):
        return arrow.string(), None
    if types.is_floating(kind):
        return arrow.float64(), lambda number: number if math.isfinite(number) else None
    if types.is_map(kind):
        inner, each = _plan(arrow, kind.item_type)
        finish = each or (lambda value: value)
        return arrow.map_(arrow.string(), inner), lambda pairs: {
            k: v and finish(v) for k, v in pairs
        }
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        inner, each = _plan(arrow, kind.value_type)
        return arrow.large_list(inner), each and (lambda members: [m and each(m) for m in members])
    if types.is_struct(kind):
        plans = {field.name: _plan(arrow, field.type) for field in kind}
        fields = arrow.struct([(name, inner) for name, (inner, _) in plans.items()])
        return fields, _tidier({name: f for name, (_, f) in plans.items() if f}, is_row)
    if (
        types.is_primitive(kind)
        or types.is_null(kind)
        or types.is_string(kind)
        or types.is_large_string(kind)
    ):
        return kind, None
    if types.is_dictionary(kind):
        return _plan(arrow, kind.value_type)
    return (
        kind,
        lambda value: value.decode(errors="replace") if type(value) is bytes else str(value),
    )


def _tidier(inner: dict[str, Callable[[Any], Any]], is_row: bool) -> Callable[[Any], Any] | None:
    def tidy(value: dict[str, Any]) -> dict[str, Any]:
        for name, finish in inner.items():
            if value[name] is not None:
                value[name] = finish(value[name])
        if is_row:
            return value
        return {name: v for name, v in value.items() if v is not None or name == "content"}

    return tidy if inner or not is_row else None
