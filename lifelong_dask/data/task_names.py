"""One id from the several columns that name a task together, and back. The id of store 7 and "a/b" is `7/a\\/b`."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lifelong_dask.core.numerics.arrays import Ints, Texts


def joined_ids(parts: Sequence[pa.Array]) -> pa.Array:
    escaped = [pc.replace_substring_regex(part.cast(pa.string()), r"([/\\])", r"\\\1") for part in parts]
    return pc.binary_join_element_wise(*escaped, "/")


def id_parts(ids: Texts) -> list[list[str]]:
    return [
        [re.sub(r"\\(.)", r"\1", part, flags=re.DOTALL) for part in re.findall(r"(?:\\.|[^/\\])+", task, re.DOTALL)]
        or [task]
        for task in ids
    ]


def split_ids(ids: Texts, names: Sequence[str]) -> dict[str, Texts]:
    if len(names) == 1:
        return {names[0]: ids}
    indices, distinct = pd.factorize(ids)
    parts = np.full((len(distinct), len(names)), "", dtype=object)
    for row, task, found in zip(parts, distinct, id_parts(distinct), strict=True):
        # An id that was given as one text need not have that form.
        row[: len(names) if len(found) == len(names) else 1] = found if len(found) == len(names) else [task]
    return dict(zip(names, parts[indices].T, strict=True))


def find_ids(ids: pd.Index, tasks: Texts) -> Ints:
    """Where each task is among the ids, or −1."""
    if not len(ids):
        return np.full(len(tasks), -1)
    if len(tasks) == 1 and tasks[0] in ids:
        # A service's usual call, for which building an index would cost more than the prediction.
        return np.array([ids.get_loc(tasks[0])])
    indices = ids.get_indexer(pd.Index(tasks, dtype=object)).astype(np.int64)
    if len(missed := np.flatnonzero(indices < 0)):
        # Ids that passed through floats: 7.0 is 7.
        others = [task[:-2] if task.endswith(".0") else f"{task}.0" for task in tasks[missed]]
        others = [other if other.removesuffix(".0").lstrip("-").isdigit() else "\0" for other in others]
        indices[missed] = ids.get_indexer(pd.Index(others, dtype=object))
    return indices
