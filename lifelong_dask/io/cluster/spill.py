"""Results that workers put down in a folder, and that are read back in the order of a key, a stretch at a time."""

import bisect
import uuid
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

_KEY = " key"


def spill(folder: str, keys: Any, frame: pd.DataFrame) -> None:
    """Rows with equal keys keep their order."""
    rows = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    rows = rows.append_column(_KEY, pa.array(keys)).sort_by(_KEY)
    # Named by its keys, so that a part that is computed again after a worker's death replaces the first.
    name = uuid.uuid5(uuid.NAMESPACE_OID, str(rows[_KEY][0].as_py())).hex
    with pa.ipc.new_file(f"{folder}/{name}.arrow", rows.schema) as file:
        file.write(rows)


def spilled(folder: str, lowest: Any, highest: Any) -> pd.DataFrame:
    """The rows with keys from the one to the other. All parts together need not fit in memory."""
    parts = []
    for path in Path(folder).glob("*.arrow"):
        with pa.memory_map(str(path)) as file:
            rows = pa.ipc.open_file(file).read_all()
        first = bisect.bisect_left(rows[_KEY], lowest, key=lambda key: key.as_py())
        parts.append(rows[first : bisect.bisect_right(rows[_KEY], highest, key=lambda key: key.as_py())])
    return pa.concat_tables(parts, promote_options="permissive").sort_by(_KEY).drop_columns(_KEY).to_pandas()
