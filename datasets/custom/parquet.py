"""Parquet files, as pandas and Hugging Face write them."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from kshotbench.datasets.custom.columns import ImageFile, Row, Table
from kshotbench.datasets.io.sources import Tree
from kshotbench.errors import InputError

ROWS_AT_ONCE = 512


def read(tree: Tree, name: str) -> Table:
    where = tree.describe(name)
    if not find_spec("pyarrow"):
        raise InputError(f'{where} needs PyArrow. Install the extra: pip install ".[parquet]".')
    import pyarrow
    from pyarrow.parquet import ParquetFile, read_schema

    damaged = InputError(f"{where} is not a whole parquet file. Replace it with a good copy.")
    try:
        with tree.open(name) as file:
            schema = read_schema(file)
    except (pyarrow.ArrowException, OSError):
        raise damaged from None
    # Hugging Face stores a label as a number, and the names of the classes beside the schema.
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features", {})
    class_names = [_class_names(features.get(title)) for title in schema.names]

    def rows() -> Iterator[Row]:
        number = 0
        try:
            with tree.open(name) as file:
                for batch in ParquetFile(file).iter_batches(ROWS_AT_ONCE):
                    for cells in zip(*map(_cells, batch.columns, class_names), strict=True):
                        yield f"row {number}", cells
                        number += 1
        except (pyarrow.ArrowException, OSError):
            raise damaged from None

    return Table(where, list(schema.names), rows)


def _class_names(feature: object) -> list[str]:
    return feature.get("names", []) if isinstance(feature, dict) else []


def _cells(column: Any, class_names: list[str]) -> list[Any]:
    from pyarrow import types

    kind = column.type
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if is_list and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)):
        return list(column.to_numpy(zero_copy_only=False))
    cells: list[Any] = column.to_pylist()
    if class_names and types.is_integer(kind):
        return list(map(dict(enumerate(class_names)).get, cells))  # The label -1 becomes None.
    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return [_image(**cell) if cell else None for cell in cells]
    if types.is_binary(kind) or types.is_large_binary(kind):
        return [_image(cell) for cell in cells]
    return cells


def _image(bytes: bytes | None, path: str | None = None, **_: object) -> ImageFile | str | None:
    """Hugging Face's image: a file's content, or else only its path."""
    return ImageFile(path or "", bytes) if bytes else path
