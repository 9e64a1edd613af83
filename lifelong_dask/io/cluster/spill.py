"""Results that workers put down in a folder, and that are read back in the order of a key, a stretch at a time."""

import bisect
import itertools
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lifelong_dask.io.store.files import file_system, names_in, writing

_KEY = " key"
# A stretch is fetched by whole batches, so each file has many.
_BATCHES, _FEWEST_ROWS = 64, 500
_ROWS_AT_ONCE = 500_000


def name_after(key: Any) -> str:
    """So that a part that is computed again after a worker's death replaces the first."""
    return uuid.uuid5(uuid.NAMESPACE_OID, str(key)).hex


def spill(folder: str, keys: Any, frame: pd.DataFrame) -> None:
    """Rows with equal keys keep their order."""
    rows = pa.Table.from_pandas(frame, preserve_index=False).append_column(_KEY, pa.array(keys)).sort_by(_KEY)
    batches = rows.combine_chunks().to_batches(max(len(rows) // _BATCHES, _FEWEST_ROWS))
    index = [(batch[_KEY][0].as_py(), batch[_KEY][-1].as_py(), len(batch)) for batch in batches]
    schema = rows.schema.with_metadata({"batches": json.dumps(index)})
    with writing(f"{folder}/{name_after(index[0][0])}.arrow") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write(batch)


class Spilled:
    """All parts together need not fit in memory."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    @contextmanager
    def _opened(self, name: str) -> Iterator[Any]:
        fs, path = file_system(f"{self._folder}/{name}")
        with fs.open(path, "rb", cache_type="none") as file:
            yield pa.ipc.open_file(file)

    @cached_property
    def index(self) -> dict[str, list[tuple[Any, Any, int]]]:
        """For each file's batches: the first key, the last, and the number of rows."""
        found = {}
        for name in (name for name in names_in(self._folder) if name.endswith(".arrow")):
            with self._opened(name) as reader:
                found[name] = json.loads(reader.schema.metadata[b"batches"])
        return found

    def between(self, lowest: Any, stop: Any = None) -> pd.DataFrame:
        """The rows from the one key up to the other, which is left out."""
        parts = []
        for name, batches in self.index.items():
            wanted = [
                n for n, (first, last, _) in enumerate(batches) if last >= lowest and (stop is None or first < stop)
            ]
            if wanted:
                with self._opened(name) as reader:
                    rows = pa.Table.from_batches(map(reader.get_batch, wanted)).replace_schema_metadata()
                first, last = (
                    len(rows) if key is None else bisect.bisect_left(rows[_KEY], key, key=lambda each: each.as_py())
                    for key in (lowest, stop)
                )
                parts.append(rows[first:last])
        return pa.concat_tables(parts, promote_options="permissive").sort_by(_KEY).drop_columns(_KEY).to_pandas()

    def in_order(self) -> Iterator[pd.DataFrame]:
        firsts, _, sizes = zip(*sorted(itertools.chain(*self.index.values())), strict=True)
        starts = np.unique((np.cumsum(sizes) - sizes) // _ROWS_AT_ONCE, return_index=True)[1]
        edges = [*dict.fromkeys(firsts[start] for start in starts), None]
        return itertools.starmap(self.between, itertools.pairwise(edges))
